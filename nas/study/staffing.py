"""Giving a workbench its workers for as long as it trains."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nas.runners.choosing import open_runner, quickest_split
from nas.study.settings import Settings
from nas.study.workbench import Workbench


@contextmanager
def staffed(
    bench: Workbench, settings: Settings, gain: Callable[[int], float] | None = None
) -> Iterator[None]:
    """Without a `gain` from several workers there is one, unless the user asks for more."""
    crew, alone = settings.crew, bench.dispatcher.runner
    if gain and not (crew.workers or crew.ray):
        name = f"workers for {alone.seat}"  # a resumed run keeps them, as its plan is for them
        if name not in bench.record.facts():
            bench.progress.status("Choosing the number of workers")
            bench.record.set_fact(name, quickest_split(bench.site, bench.clock.left, gain))
        crew = crew._replace(workers=bench.record.facts()[name])
    if crew.ray:
        bench.progress.status("Starting Ray")
    with open_runner(crew, bench.site, bench.deployment.quiet) as runner:
        if crew.ray or (crew.workers or 1) > 1:
            fewer = ", as there are no more cores" * (runner.slots < (crew.workers or 0))
            bench.progress.note(f"Workers: {runner.slots}, each with {runner.seat}{fewer}.")
        bench.dispatcher.runner = runner
        try:
            yield
        finally:
            bench.dispatcher.runner = alone
