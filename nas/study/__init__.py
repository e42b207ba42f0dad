"""Planning and running a search or a training."""
