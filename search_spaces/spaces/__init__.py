"""A search space is a set of named decisions over blocks."""
