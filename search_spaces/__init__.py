"""What is a network? Graphs, their costs, blocks, spaces and conversions."""
