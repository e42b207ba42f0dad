"""The one trainer."""


class TrainingError(Exception):
    """This network cannot be trained here; others may be."""
