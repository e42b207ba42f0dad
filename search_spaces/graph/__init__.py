"""The network as a value: primitives, the graph, its builder and its costs."""
