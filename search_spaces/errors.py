"""The error that every package raises for a mistake the user can correct."""


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy, and is shown without a traceback."""
