"""Blocks are short functions that add nodes to a graph."""
