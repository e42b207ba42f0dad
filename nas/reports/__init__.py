"""What a run found: the front, the picks and their uncertainty."""
