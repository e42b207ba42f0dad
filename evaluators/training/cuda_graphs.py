"""Training steps replayed from a CUDA graph, as launching a small network's kernels takes longer
than running them."""

from importlib.util import find_spec
from warnings import catch_warnings, warn

import torch
from torch import Tensor

from evaluators.hardware.device import is_out_of_memory
from evaluators.training.learner import Learner

EAGER_STEPS = 3  # they choose the kernels, which a capture cannot
_WORTH_COMPILING = 900.0  # seconds of training


class Stepper:
    """The plain path, for the CPU and Apple's GPUs."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner

    def step(self, images: Tensor, labels: Tensor, rate: float) -> Tensor:
        return self.learner.step(images, labels, rate)

    def expect(self, seconds: float) -> None:
        """Hears, once, how long the rest of the training will take."""


class _Replayer(Stepper):
    """Every step has the first one's shapes. If it cannot be captured, it stays eager."""

    def __init__(self, learner: Learner, device: torch.device) -> None:
        super().__init__(learner)
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._inputs: tuple[Tensor, Tensor, Tensor] | None = None
        self._captured: tuple[torch.cuda.CUDAGraph, Tensor] | None = None
        self._steps, self._waits = 0, False

    def step(self, images: Tensor, labels: Tensor, rate: float) -> Tensor:
        self._inputs = self._inputs or (images.clone(), labels.clone(), images.new_empty(()))
        self._inputs[0].copy_(images)
        self._inputs[1].copy_(labels)
        self._inputs[2].fill_(rate)
        with torch.cuda.device(self._device):
            if self._steps == EAGER_STEPS and not self._waits:
                self._capture(*self._inputs)
            self._steps += 1
            if self._captured is None:
                return self._eager(*self._inputs)
            graph, loss = self._captured
            graph.replay()
        return loss

    def expect(self, seconds: float) -> None:
        if seconds > _WORTH_COMPILING and find_spec("triton"):
            self.learner.compile()
            self._captured, self._steps = None, 0

    def _eager(self, *inputs: Tensor) -> Tensor:
        """On the stream that the capture will use. A step that waits is never captured."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), catch_warnings(record=True, action="always") as heard:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                loss = self.learner.step(*inputs)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        self._waits = any("called a synchronizing" in str(one.message) for one in heard)
        torch.cuda.current_stream().wait_stream(self._stream)
        return loss

    def _capture(self, *inputs: Tensor) -> None:
        """Records a step without taking it."""
        graph = torch.cuda.CUDAGraph()
        try:
            with (
                torch.cuda.stream(self._stream),  # a capture that fails does not leave it
                torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"),
            ):
                loss = self.learner.step(*inputs)
        except RuntimeError as error:
            _reset_generator()
            if is_out_of_memory(error):
                raise
            warn(f"training without a CUDA graph, which is slower: {error}", stacklevel=1)
            self.learner.parts.zero_grad()
        else:
            self._captured = graph, loss


def _reset_generator() -> None:
    """Gives the current GPU's random numbers a state that is not marked as being captured.

    A failed capture leaves that mark in older releases of PyTorch (pytorch#171263), and every later
    dropout in the process would raise an error.
    """
    generator = torch.cuda.default_generators[torch.cuda.current_device()]
    generator.graphsafe_set_state(generator.clone_state())


def set_up_steps(device: torch.device) -> int:
    """Returns how many of a training's first steps are slowed by work that is done only once."""
    return 1 if device.type == "cpu" else EAGER_STEPS + 1


def stepper(learner: Learner, device: torch.device) -> Stepper:
    is_replayed = device.type == "cuda" and learner.repeats_itself
    return _Replayer(learner, device) if is_replayed else Stepper(learner)
