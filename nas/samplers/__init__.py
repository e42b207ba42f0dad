"""Proposing networks within the limits."""
