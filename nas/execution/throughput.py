"""How long training and testing will take, for this data on this device."""

import json
from contextlib import suppress
from typing import NamedTuple

from evaluators.cache import cache_folder, short_digest
from evaluators.training.speed import Speed
from evaluators.training.trainer import usual_batch_size
from nas.execution.inputs import Inputs
from nas.files import write_atomically
from search_spaces.graph.network import Network

MIN_SECONDS = 4.0  # Training and testing get this long, even if reading the data took all the time.

# These were chosen by hand, from timings of the demo and of CIFAR-10 on one CPU.
_INFERENCE_SHARE = 0.22  # of a training step
_CLOSING_SECONDS = 2.0  # to measure latencies, write the report, and exit
_MORE_ON_FRONT = 1.25  # Some trials are on the front beside the finalists, and are tested too.
_SAME_MACHINE = 2.0  # If its speed has changed by more than this factor, it is measured anew.


class Throughput(NamedTuple):
    """Its methods return predicted seconds."""

    speed: Speed
    inputs: Inputs

    @property
    def train_images(self) -> int:
        return len(self.inputs.data.train)

    @property
    def batch_size(self) -> int:
        return usual_batch_size(self.train_images)

    def per_image(self, network: Network) -> float:
        """This includes the teacher's forward pass."""
        seconds = self.speed.seconds_per_image(network, self.batch_size)
        if teacher := self.inputs.teaching.teacher:
            step = self.speed.seconds_per_image(teacher.network, self.batch_size)
            seconds += _INFERENCE_SHARE * step
        return seconds

    def validation(self, per_image: float) -> float:
        return self.inference(per_image, len(self.inputs.data.val))

    def inference(self, per_image: float, images: int) -> float:
        """Covers running a network that trains at this speed on so many images."""
        return per_image * _INFERENCE_SHARE * images

    def closing(self, sample: Network, per_image: list[float]) -> float:
        """Covers the test of networks that train at these speeds, and the report."""
        data = self.inputs.data
        sizes = (len(per_image) + 1) / 2  # Networks often share an input size.
        decoding = data.test.decoding_seconds(data.task.input) * sizes
        # Testing is on the CPU, even where training is on a GPU.
        testing = self.inputs.deployment.runtime.seconds_per_image(sample)
        share = max(_INFERENCE_SHARE, testing / self.per_image(sample))
        return (
            _CLOSING_SECONDS + decoding + _MORE_ON_FRONT * share * sum(per_image) * len(data.test)
        )


def remembered(measured: Speed, machine: str) -> Speed:
    """Returns the machine's speed as first measured, so that equal commands make equal plans."""
    file = cache_folder() / f"speed-{short_digest(machine)}.json"
    with suppress(OSError, ValueError, TypeError):
        known = Speed(*json.loads(file.read_bytes()))
        if 1 / _SAME_MACHINE < known.typical / measured.typical < _SAME_MACHINE:
            return known
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, json.dumps(measured).encode())
    return measured
