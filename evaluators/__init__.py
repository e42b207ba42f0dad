"""How good is it? Data, the trainer, training-free scores and hardware measurement."""
