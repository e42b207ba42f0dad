"""Every package raises these errors for a mistake that the user can correct."""


class InputError(ValueError):
    """The input is wrong.

    The message names the cause and the remedy, and is shown without a traceback.
    """


class Unbuildable(InputError):
    """These sizes or choices make no network, though others may. A search passes over them."""
