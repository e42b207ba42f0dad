"""Making a trained network smaller or larger: each step maps a `Model` to a `Model`."""
