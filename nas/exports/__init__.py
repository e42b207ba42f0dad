"""A network as files that work without this project."""
