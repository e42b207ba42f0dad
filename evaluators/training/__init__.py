"""The trainer that every command uses."""


class TrainingError(Exception):
    """This network cannot be trained here, though others may be."""


# These are the methods of distillation. Hints and attention are added to soft labels.
SOFT, LOGITS, HINTS, ATTENTION = "soft", "logits", "hints", "attention"
LESSONS = (SOFT, LOGITS, HINTS, ATTENTION)

# These are the changes that training may make to an image, where its task and its class allow them.
FLIP, SHIFT, ERASE, LIGHT = "flip", "shift", "erase", "light"
AUGMENTATIONS = (FLIP, SHIFT, ERASE, LIGHT)
USUAL_AUGMENTATIONS = (FLIP, SHIFT, ERASE)
