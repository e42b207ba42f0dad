"""The device that a network is for: profiling it, pricing networks on it, and verifying them."""
