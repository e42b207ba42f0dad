"""The one trainer."""


class TrainingError(Exception):
    """This network cannot be trained here; others may be."""


# What a student takes from a teacher. Hints and attention come on top of soft labels.
SOFT, LOGITS, HINTS, ATTENTION = "soft", "logits", "hints", "attention"
LESSONS = (SOFT, LOGITS, HINTS, ATTENTION)
