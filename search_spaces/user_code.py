"""Loads `FILE.py:NAME`, and reports what goes wrong in such code."""

import importlib.util
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from search_spaces.errors import InputError

_LIBRARIES = (
    str(Path(__file__).parent),
    *(sysconfig.get_path(key) for key in ("purelib", "stdlib")),
)


def names_code(name: str) -> bool:
    """Returns whether a name refers to a Python file, with or without `:NAME`."""
    return name.rpartition(":")[0].lower().endswith(".py") or name.lower().endswith(".py")


def load_object(name: str) -> Any:
    """Runs the file, and returns the named object.

    The file can import its neighbours as a script does, or as a module of its package does.
    """
    file, _, attribute = name.rpartition(":")
    if not attribute.isidentifier():
        raise InputError(f"say what to take from the file, as in {name}:NAME")
    path = Path(file).expanduser().resolve()
    root = _import_root(path.parent)
    module_name = ".".join([*path.parent.relative_to(root).parts, f"nas_user_{path.stem}"])
    spec = importlib.util.spec_from_file_location(module_name, path)
    if not (path.is_file() and spec and spec.loader):
        raise InputError(f"there is no Python file at {file}")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    folders = [root, path.parent, *({Path.cwd()} & {*path.parents})]
    sys.path += [folder for folder in dict.fromkeys(map(str, folders)) if folder not in sys.path]
    with blamed(file):
        spec.loader.exec_module(module)
    if not hasattr(module, attribute):
        own = [key for key in vars(module) if not key.startswith("_")]
        raise InputError(f"{file} defines no {attribute!r}; it has: {', '.join(own)}")
    return getattr(module, attribute)


def _import_root(folder: Path) -> Path:
    """Returns the folder that holds the outermost package around this one.

    Below the working directory, a folder needs no `__init__.py` to be a package, as in Python.
    """
    root = folder
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    return Path.cwd() if root == folder and folder.is_relative_to(Path.cwd()) else root


@contextmanager
def blamed(name: str) -> Iterator[None]:
    """Turns any failure in the user's code into an `InputError` that gives its line.

    Whatever that code prints goes to stderr, so that it cannot corrupt JSON output.
    """
    try:
        with redirect_stdout(sys.stderr):
            yield
    except InputError as error:
        raise type(error)(f"{error}{_line(error)}") from None
    except (Exception, SystemExit) as error:
        raise InputError(f"{name} raised {type(error).__name__}: {error}{_line(error)}") from error


def _line(error: BaseException) -> str:
    frames = [
        (frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    own = [(file, line) for file, line in frames if not file.startswith((*_LIBRARIES, "<"))]
    return f" (at {own[-1][0]}, line {own[-1][1]})" if own else ""


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Turns a failed import into an `InputError` that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f'this needs an extra ({error}); in a clone of nas, run: pip install ".[{extra}]"'
        ) from None
