"""A run's pick or an export, as the file that an application would run."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from evaluators.data.pixels import Pixels
from evaluators.hardware.device import choose_device
from evaluators.hardware.random_weights import noise_pixels
from evaluators.hardware.target import FP32, ONNX
from evaluators.model import Model
from evaluators.runtimes import RUNTIMES, Runtime, runtime_of
from evaluators.tasks import CLASSIFY, TASKS, Task
from evaluators.training.inference import outputs_of
from nas.models.loader import LoadedModel, load_model
from nas.models.names import NETWORK_FILE, find_run
from nas.runs.results import Pick, Results
from search_spaces.backends.module import NetworkModule
from search_spaces.errors import InputError
from search_spaces.graph.ops import Shape

_BATCH = 16  # It was chosen by hand, and affects only speed.


@dataclass(frozen=True)
class Deployed:
    loaded: LoadedModel
    task: Task
    id: int | None  # An export has none.
    runtime: Runtime
    precision: str
    file: bytes
    device: torch.device

    @cached_property
    def model(self) -> Model:
        """The float network, which an int8 file was made from."""
        return self.loaded.sized_for(None)

    @cached_property
    def module(self) -> NetworkModule:
        return self.model.module()

    @property
    def input(self) -> Shape:
        return self.loaded.input

    @cached_property
    def classes(self) -> list[str]:
        return list(self.loaded.classes or map(str, range(self.model.network.classes)))

    def outputs(self, pixels: Pixels) -> Tensor:
        """Runs the file. On a GPU, a float network runs in PyTorch instead."""
        if self.precision == FP32 and self.device.type != "cpu":
            return outputs_of(self.module, pixels, self.device)
        inputs = ((batch / 255).contiguous().numpy() for batch in pixels.split(_BATCH))
        return torch.cat([torch.tensor(self._session(batch)) for batch in inputs])

    @cached_property
    def _session(self) -> Callable[[Any], Any]:
        with self.runtime.conversion_errors(f"load {self.loaded.name}"):
            return self.runtime.load(self.file, torch.get_num_threads())


def open_deployed(name: Any, pick: Pick = None, device: str = "auto") -> Deployed:
    if run := find_run(name):
        return deployed_pick(run, pick, device)
    if not (isinstance(name, str | Path) and Path(name, NETWORK_FILE).exists()):
        raise InputError(f"{name} is neither a run's folder nor an export's")
    folder = Path(name)  # It is resolved, since a folder called resnet18 would name the reference.
    loaded = load_model(folder.resolve(), pick, weights=True)
    if not loaded.trained:
        raise InputError(f"{folder} has no trained weights; `nas train` gives it some")
    try:
        card = json.loads((folder / "model.json").read_bytes())
        task, file = TASKS[card.get("task", CLASSIFY.name)], (folder / "model.onnx").read_bytes()
    except (OSError, LookupError) as error:
        raise InputError(f"{folder} is not a whole export ({error}); export it again") from None
    precision = card.get("formats", {}).get("onnx", card)["precision"]  # 0.1 wrote no formats.
    return Deployed(loaded, task, None, RUNTIMES[ONNX], precision, file, choose_device(device))


def deployed_pick(run: Results, pick: Pick = None, device: str = "auto") -> Deployed:
    """Float files agree between runtimes, so a float network always runs in ONNX Runtime."""
    candidate, precision = run.pick(pick), run.target.precision
    run.result_of(candidate)  # This refuses an untrained one.
    loaded = load_model(run.path.resolve(), candidate.id, weights=True)
    if precision == FP32:
        runtime = RUNTIMES[ONNX]
        file = runtime.convert(*loaded.sized_for(None), FP32, noise_pixels(1, loaded.input))
    else:
        runtime, file = runtime_of(run.target), run.quantized(candidate)
    return Deployed(loaded, run.task, candidate.id, runtime, precision, file, choose_device(device))
