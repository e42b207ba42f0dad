"""A network is an immutable graph. This package has its primitives, its builder and its costs."""
