"""The network: products, bags and heads, and the way from examples to its inputs."""
