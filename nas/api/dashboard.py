"""The entry point for the dashboard as a file."""

from collections.abc import Sequence
from pathlib import Path

from nas.api import entry_point
from nas.files import PathLike
from nas.options.parsing import as_tuple


@entry_point
def write_dashboard(
    runs: PathLike | Sequence[PathLike], html: PathLike, *, photos: bool = False
) -> Path:
    """Writes the dashboard of these runs as one file that needs no network.

    It holds none of the data's images, unless `photos` adds each best network's mistakes.
    """
    from nas.dashboard.page import write_page

    return write_page(as_tuple(runs), Path(html), photos)
