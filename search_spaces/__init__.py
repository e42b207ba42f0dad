"""This package defines networks: their graphs, costs, blocks, search spaces and conversions."""
