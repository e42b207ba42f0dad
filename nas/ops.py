"""The primitives that users' blocks are built from."""

from search_spaces.graph.ops import *  # noqa: F403
