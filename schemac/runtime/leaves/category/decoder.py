"""A category is predicted as one of its keys."""

from ..decoder import LeafDecoder

Decoder = LeafDecoder
