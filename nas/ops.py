"""Users' own blocks are built from these primitives."""

from search_spaces.graph.ops import *  # noqa: F403
