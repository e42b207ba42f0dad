"""How a network will be run: the runtime, its threads, the batch and the precision."""

import re
from typing import NamedTuple

from search_spaces.errors import InputError

ONNX, TORCH, CUDA = "onnxruntime", "torch", "cuda"
FP32, INT8 = "fp32", "int8"

_RUNTIMES = {ONNX: ONNX, "onnx": ONNX, "ort": ONNX, TORCH: TORCH, "pytorch": TORCH, CUDA: CUDA}
_MOST = {"threads": 1024, "batch": 4096}


class Target(NamedTuple):
    runtime: str = ONNX  # CUDA is PyTorch's
    precision: str = FP32
    threads: int = 1
    batch: int = 1

    @classmethod
    def parse(cls, text: str) -> "Target":
        """From words in any order, as in `onnxruntime,int8,threads=4`."""
        words = re.findall(r"[^\s,:+]+", re.sub(r"\s*=\s*", "=", text.lower()))
        runtimes = {_RUNTIMES[word] for word in words if word in _RUNTIMES}
        target = cls(CUDA if CUDA in runtimes else TORCH if TORCH in runtimes else ONNX)
        for word in words:
            name, _, number = word.partition("=")
            if word in (FP32, INT8):
                target = target._replace(precision=word)
            elif name in _MOST and re.fullmatch("[0-9]{1,4}", number):
                if not 1 <= int(number) <= _MOST[name]:
                    raise InputError(f"a target's {name} must be from 1 to {_MOST[name]}")
                target = target._replace(**{name: int(number)})  # type: ignore[arg-type]
            elif word not in (*_RUNTIMES, "cpu"):
                raise InputError(
                    f"the target {text!r} is no profile file, and {word!r} is none of: "
                    "onnxruntime, torch, cuda, fp32, int8, threads=N, batch=N"
                )
        if target.runtime == CUDA and "cpu" in words:
            raise InputError(f"the target {text!r} names both cuda and cpu")
        if target.runtime != ONNX and (ONNX in runtimes or target.precision == INT8):
            raise InputError(f"in the target {text!r}, onnxruntime and int8 exclude torch and cuda")
        return target

    def __str__(self) -> str:
        return f"{self.runtime},{self.precision},threads={self.threads},batch={self.batch}"
