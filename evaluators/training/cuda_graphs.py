"""Training steps replayed from a CUDA graph.

Launching a small network's kernels one at a time takes longer than running them.
"""

from importlib.util import find_spec
from warnings import catch_warnings, warn

import torch
from torch import Tensor

from evaluators.hardware.device import is_out_of_memory
from evaluators.training.learner import Learner

EAGER_STEPS = 3  # These steps choose the kernels, which a capture cannot do.
# A shorter training would not win back the time to compile. This was chosen by hand.
_MIN_SECONDS_TO_COMPILE = 900.0


class Stepper:
    """Takes each step eagerly, as the CPU and Apple's GPUs do."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner

    def step(self, images: Tensor, labels: Tensor, rate: float) -> Tensor:
        return self.learner.step(images, labels, rate)

    def expect(self, seconds: float) -> None:
        """The loop calls this once, when it knows how long the rest of the training will take."""


class _Replayer(Stepper):
    """Replays one captured step, or stays eager if that fails. All steps have the same shapes."""

    def __init__(self, learner: Learner, device: torch.device) -> None:
        super().__init__(learner)
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._inputs: tuple[Tensor, Tensor, Tensor] | None = None
        self._captured: tuple[torch.cuda.CUDAGraph, Tensor] | None = None
        self._steps = 0
        self._waits = False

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
        if seconds > _MIN_SECONDS_TO_COMPILE and find_spec("triton"):
            self.learner.compile()
            self._captured = None
            self._steps = 0

    def _eager(self, *inputs: Tensor) -> Tensor:
        """Steps on the capture's stream, and notes any wait, which would rule a capture out."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), catch_warnings(record=True, action="always") as shown:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                loss = self.learner.step(*inputs)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        self._waits = any("called a synchronizing" in str(warning.message) for warning in shown)
        torch.cuda.current_stream().wait_stream(self._stream)
        return loss

    def _capture(self, *inputs: Tensor) -> None:
        """Records a step without taking it."""
        graph = torch.cuda.CUDAGraph()
        try:
            with (
                # A capture that fails does not restore the stream, so this does.
                torch.cuda.stream(self._stream),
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
