"""Networks that are made from trained models, for `search --from` and `compress`."""
