"""The errors that every package raises for a mistake the user can correct."""


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy, and is shown without a traceback."""


class Unbuildable(InputError):
    """These sizes or choices make no network, though others may. A search passes over them."""
