"""Labelled images: listing, decoding and splitting them."""

DEMO = "demo"  # the name of the embedded sample of Fashion-MNIST
