"""Where candidates come from. To add a source, write its file and list it in `SOURCES`."""

from collections.abc import Callable

from nas.execution.inputs import Setup
from nas.sources.backbones.source import request_backbones
from nas.sources.base import SourceRequest
from nas.sources.fixed import request_fixed
from nas.sources.pretrained.source import request_pretrained
from nas.sources.samples import request_samples
from nas.sources.space.source import request_space

# Each function returns None if the options do not ask for its source. Sources take their turns in
# this order, and a pretrained model comes first because it gives a usable network soonest.
SOURCES: list[Callable[[Setup], SourceRequest | None]] = [
    request_fixed,
    request_backbones,
    request_pretrained,
    request_space,
    request_samples,
]
