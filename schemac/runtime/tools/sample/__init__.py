"""Random records in which the targets can be learned."""
