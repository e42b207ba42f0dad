"""Writes a network as standalone PyTorch source: a class for each kind of block, then `Model`.

`scopes` reads the graph as nested steps, `classes` finds what blocks of a kind have in common, and
`printing` writes the result.
"""

from search_spaces.backends.source.printing import to_source

__all__ = ["to_source"]
