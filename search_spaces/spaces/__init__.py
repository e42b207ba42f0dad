"""The spaces: named decisions over blocks."""
