"""Measuring and predicting latency and energy, on this machine or on another device."""
