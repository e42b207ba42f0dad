"""Short functions that add nodes to a graph."""
