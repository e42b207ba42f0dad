"""Networks from a search space, trained from scratch or as parts of a supernet."""
