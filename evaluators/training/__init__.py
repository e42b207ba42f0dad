"""The trainer that every command uses."""


class TrainingError(Exception):
    """This network cannot be trained here, though others may be."""


# These are the methods of distillation. Hints and attention are added to soft labels.
SOFT, LOGITS, HINTS, ATTENTION = "soft", "logits", "hints", "attention"
LESSONS = (SOFT, LOGITS, HINTS, ATTENTION)
