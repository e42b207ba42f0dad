"""How a network will be run: the runtime, its threads, the batch and the precision."""

import re
from typing import NamedTuple

from evaluators.runtimes import RUNTIMES, Runtime
from evaluators.runtimes.base import FP32, INT8
from search_spaces.errors import InputError

__all__ = ["FP32", "INT8", "ONNX", "Target"]

ONNX = "onnxruntime"  # the default runtime

_MAX_COUNTS = {"threads": 1024, "batch": 4096}  # chosen by hand


class Target(NamedTuple):
    runtime: str = ONNX  # a key of `RUNTIMES`
    precision: str = FP32
    threads: int = 1
    batch: int = 1

    @classmethod
    def parse(cls, text: str) -> "Target":
        """Reads words in any order, as in `onnxruntime,int8,threads=4`."""
        all_precisions = [word for runtime in RUNTIMES.values() for word in runtime.precisions]
        runtime_words: list[str] = []
        precision = None
        counts: dict[str, int] = {}
        for word in re.findall(r"[^\s,:+]+", re.sub(r"\s*=\s*", "=", text.lower())):
            name, _, number = word.partition("=")
            if word in all_precisions:
                precision = word
            elif name in _MAX_COUNTS and re.fullmatch("[0-9]{1,9}", number):
                if not 1 <= int(number) <= _MAX_COUNTS[name]:
                    raise InputError(f"a target's {name} must be from 1 to {_MAX_COUNTS[name]}")
                counts[name] = int(number)
            elif any(word in _accepted_words(runtime) for runtime in RUNTIMES.values()):
                runtime_words.append(word)
            else:
                known = ", ".join(dict.fromkeys([*RUNTIMES, *all_precisions]))
                raise InputError(
                    f"the target {text!r} is no profile file, and {word!r} is none of: "
                    f"{known}, threads=N, batch=N"
                )
        runtime = _runtime_named(runtime_words, text)
        if precision and precision not in runtime.precisions:
            able = [other.name for other in RUNTIMES.values() if precision in other.precisions]
            raise InputError(
                f"in the target {text!r}, {precision} weights exclude {runtime.name}, which cannot "
                f"run them; use {' or '.join(able)}"
            )
        return cls(runtime.name, precision or runtime.precisions[0], **counts)

    def __str__(self) -> str:
        return f"{self.runtime},{self.precision},threads={self.threads},batch={self.batch}"


def _accepted_words(runtime: Runtime) -> set[str]:
    return {runtime.name, *runtime.aliases, *runtime.qualifiers}


def _runtime_named(words: list[str], text: str) -> Runtime:
    """Returns the runtime that one of the words names, and that all the others agree with."""
    named = [
        runtime for runtime in RUNTIMES.values() if {runtime.name, *runtime.aliases} & {*words}
    ]
    for runtime in named or [RUNTIMES[ONNX]]:
        if _accepted_words(runtime).issuperset(words):
            return runtime
    raise InputError(f"the target {text!r} names {' and '.join(words)}, which exclude each other")
