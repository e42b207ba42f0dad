"""Giving a workbench its workers for as long as it trains."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nas.study.settings import Settings
from nas.study.workbench import Workbench
from nas.workers.sizing import fastest_worker_count, open_pool


@contextmanager
def staffed(
    bench: Workbench, settings: Settings, gain: Callable[[int], float] | None = None
) -> Iterator[None]:
    """Without a `gain` from several workers there is one, unless the user asks for more."""
    worker_config, alone = settings.worker_config, bench.dispatcher.runner
    if gain and not (worker_config.workers or worker_config.ray):
        name = f"workers for {alone.seat}"  # a resumed run keeps them, as its plan is for them
        if name not in bench.record.facts():
            bench.progress.status("Choosing the number of workers")
            bench.record.set_fact(name, fastest_worker_count(bench.site, bench.clock.left, gain))
        worker_config = worker_config._replace(workers=bench.record.facts()[name])
    if worker_config.ray:
        bench.progress.status("Starting Ray")
    with open_pool(worker_config, bench.site, bench.deployment.benchmark_lock) as runner:
        if worker_config.ray or (worker_config.workers or 1) > 1:
            fewer = ", as there are no more cores" * (runner.slots < (worker_config.workers or 0))
            bench.progress.note(f"Workers: {runner.slots}, each with {runner.seat}{fewer}.")
        bench.dispatcher.runner = runner
        try:
            yield
        finally:
            bench.dispatcher.runner = alone
