"""Choosing an export's formats, converting to them, and measuring what quantising has lost."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from evaluators.data.dataset import Dataset, load_dataset
from evaluators.hardware.random_weights import noise_pixels
from evaluators.hardware.target import FP32, INT8
from evaluators.model import Model
from evaluators.runtimes import FORMATS, Runtime, runtime_of
from nas.runs.candidate import Candidate
from nas.runs.results import Results
from search_spaces.errors import InputError

DEFAULT_MAX_LOSS = 2.0  # percentage points; chosen by hand


class DeviceFile(NamedTuple):
    """A converted network, with its results if it has any."""

    runtime: Runtime
    precision: str
    content: bytes
    val: Mapping[str, float] = {}
    test: Mapping[str, float] = {}


def runtimes_for(formats: Sequence[str], target: Runtime | None = None) -> list[Runtime]:
    """Returns the runtimes to convert for. The model card describes the first one's file."""
    runtimes = [FORMATS[name] for name in formats] + ([target] if target else [])
    # An export has one file for each suffix. A microcontroller's .tflite also runs in LiteRT.
    by_suffix: dict[str, Runtime] = {}
    for runtime in runtimes:
        earlier = by_suffix.get(runtime.suffix)
        if runtime.format and (earlier is None or isinstance(runtime, type(earlier))):
            by_suffix[runtime.suffix] = runtime
    return [*by_suffix.values()] or [FORMATS["onnx"]]


def unmeasured_file(runtime: Runtime, model: Model, precision: str = FP32) -> DeviceFile:
    """In int8 it is calibrated on noise, which suits only a network with random weights."""
    content = runtime.convert(*model, precision, noise_pixels(4, model.network.input))
    return DeviceFile(runtime, precision, content)


class TrainedPick:
    """Converts a run's trained network. The run's images are read only if a file needs them."""

    def __init__(self, run: Results, candidate: Candidate, location: Any) -> None:
        self.run, self.candidate, self.location = run, candidate, location
        self.model, self.result = run.model(candidate), run.result_of(candidate)
        is_float_run = run.target.precision == FP32
        self.float_val = self.result.val if is_float_run else {}
        self.float_test = self.result.test if is_float_run else self.result.float_test

    def is_measured(self, runtime: Runtime, precision: str) -> bool:
        """Returns whether the run's own results and timings are those of this file."""
        target = self.run.target
        return precision == target.precision and runtime is runtime_of(target)

    def file(self, runtime: Runtime, precision: str) -> DeviceFile:
        if precision == FP32:  # Float files agree between runtimes, but for rounding.
            file = unmeasured_file(runtime, self.model)
            return file._replace(val=self.float_val, test=self.float_test)
        if self.is_measured(runtime, precision) and self.result.test and self.location is None:
            content = self.run.quantized(self.candidate)
            return DeviceFile(runtime, INT8, content, self.result.val, self.result.test)
        runtime.check(self.model.network, INT8)  # before the images are read
        data, shape = self._data, self.model.network.input
        content = runtime.convert(*self.model, INT8, data.train.at(shape))
        test_images = data.test.exact(shape)
        if not self.float_test:
            in_float = unmeasured_file(runtime, self.model).content
            self.float_test = self._metrics(runtime, in_float, *test_images)
        val = self._metrics(runtime, content, data.val.at(shape), data.val.labels)
        return DeviceFile(
            runtime, INT8, content, val, self._metrics(runtime, content, *test_images)
        )

    def check_loss(self, file: DeviceFile, max_loss: float) -> None:
        """Refuses a file that is over `max_loss` points worse than the float network.

        On a test set of a few images, one image is worth more than that, and is let pass as chance.
        """
        metric, images = self.run.task.metrics[0], self.run.settings.images["test"]
        if file.precision == FP32 or not metric.is_share:
            return
        before, after = self.float_test[metric.name], file.test[metric.name]
        loss = 100 * (metric.score(before) - metric.score(after))
        if round(loss - max(max_loss, 100 / images), 6) <= 0:
            return
        remedy = f"search with --target {file.runtime.name},int8, which ranks by the int8 result"
        if self.is_measured(file.runtime, INT8):
            remedy = "choose another --pick, quantise it afresh by giving --data"
        raise InputError(
            f"in int8 for {file.runtime.name}, #{self.candidate.id} falls from "
            f"{metric.format(before)} to {metric.format(after)} {metric.label} on {images:,} test "
            f"images, which is {loss:.1f} points; export it with --precision fp32, {remedy}, or "
            f"accept the loss with --max-loss {int(loss) + 1}"
        )

    def _metrics(self, runtime: Runtime, file: bytes, pixels: Any, labels: Any) -> dict[str, float]:
        outputs = runtime.outputs(file, pixels)
        return self.run.task.assess(outputs, labels, len(self._data.classes)).metrics

    @cached_property
    def _data(self) -> Dataset:
        run, settings = self.run, self.run.settings
        source, shape = settings.data_source(self.location), self.model.network.input
        if source.location is None:
            raise InputError(f"quantising needs the images of {run.path}; give them with --data")
        data = load_dataset(
            source, settings.split_seed, shape, run.folder.read_split(), **settings.preprocessing
        )
        if data.digest != settings.data_digest:
            raise InputError(
                f"quantising needs the images that {run.path} was trained on, and these differ; "
                "give those with --data"
            )
        return data
