"""A run is a folder: writing it, and reading it back."""
