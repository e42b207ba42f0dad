"""Trainings as Ray Tune trials."""
