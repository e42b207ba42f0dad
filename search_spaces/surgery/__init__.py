"""Changes single layers of a network. `evaluators.compression` carries the weights along."""
