"""Growing trees and a linear model beside the network, and blending the three."""
