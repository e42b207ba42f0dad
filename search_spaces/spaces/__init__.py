"""The spaces, by name."""

from search_spaces.errors import InputError
from search_spaces.spaces.mobile import mobile_space
from search_spaces.spaces.space import Space, Task

SPACES = {"mobile": mobile_space}


def check_space(name: str) -> None:
    if name not in SPACES:
        raise InputError(f"there is no space named {name!r}; choose from: {', '.join(SPACES)}")


def named_space(name: str, task: Task) -> Space:
    check_space(name)
    return SPACES[name](task)
