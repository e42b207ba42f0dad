"""A search that starts from trained models: `search --from` and `compress`."""
