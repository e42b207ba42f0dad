"""The default sampler: a model of accuracy, and the gain of the front that it expects."""
