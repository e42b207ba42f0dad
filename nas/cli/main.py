"""Running a command, and turning its outcome into an exit status."""

import io
import os
import sys
from collections.abc import Sequence

from evaluators.training import TrainingError
from nas.cli.parser import build_parser
from search_spaces.errors import InputError

DONE, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names a console cannot encode
    try:
        options = vars(build_parser().parse_args(arguments))
        from nas.cli.commands import COMMANDS

        command = COMMANDS[options.pop("command")]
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


def _complain(message: object, status: int) -> int:
    from nas.study.progress import printable

    print(f"nas: {printable(message)}", file=sys.stderr)
    return status
