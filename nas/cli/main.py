"""Running a command, and turning its outcome into an exit status."""

import gc
import io
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from evaluators.training import TrainingError
from nas.cli.commands import COMMANDS
from nas.cli.parser import build_parser
from nas.progress import printable
from search_spaces.errors import InputError

DONE, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    gc.set_threshold(10_000)  # the default spends half a second on collecting during imports
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names a console cannot encode
    try:
        with _interruptible():
            options = vars(build_parser().parse_args(arguments))
            command = COMMANDS[options.pop("command")].takes[0]
            command(**{name: value for name, value in options.items() if value is not None})
        sys.stdout.flush()
    except InputError as error:
        return _complain(error, BAD_INPUT)
    except KeyboardInterrupt:
        return _complain("interrupted; the same command resumes a run", INTERRUPTED)
    except BrokenPipeError:  # as under `| head`; Python would flush, and fail again, on exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        return _complain(f"{error}; choose another path", BAD_INPUT)
    except (OSError, TrainingError) as error:
        return _complain(error, FAILED)
    return DONE


@contextmanager
def _interruptible() -> Iterator[None]:
    """Compiled code, such as PyTorch's, may answer a Ctrl-C with an error of its own."""
    pressed = False

    def interrupt(*_: object) -> None:
        nonlocal pressed
        pressed = True
        raise KeyboardInterrupt

    usual = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, usual if usual is signal.SIG_IGN else interrupt)
    try:
        yield
    except Exception:
        if pressed:
            raise KeyboardInterrupt from None
        raise
    finally:
        signal.signal(signal.SIGINT, usual)


def _complain(message: object, status: int) -> int:
    print(f"nas: {printable(message)}", file=sys.stderr)
    return status
