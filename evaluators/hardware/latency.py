"""Latency on this machine: ONNX Runtime, one CPU thread, one image."""

from collections.abc import Sequence
from statistics import median
from time import perf_counter

import numpy as np

from evaluators.hardware.runtime import open_session
from search_spaces.backends.module import NetworkModule
from search_spaces.backends.onnx import INPUT, to_onnx
from search_spaces.graph.network import Network

_RUNS_PER_TURN = 3


def measure_latency(networks: Sequence[Network], turns: int = 7) -> list[float]:
    """Median milliseconds. The networks take turns, so that drift touches them all alike."""
    rng = np.random.default_rng(0)
    sessions = [
        open_session(to_onnx(network, NetworkModule(network).state_dict())) for network in networks
    ]
    feeds = [{INPUT: rng.random((1, *network.input), np.float32)} for network in networks]
    timings: list[list[float]] = [[] for _ in networks]
    for _ in range(turns):
        for session, feed, seconds in zip(sessions, feeds, timings, strict=True):
            session.run(None, feed)  # brings this network back into the caches
            for _ in range(_RUNS_PER_TURN):
                started = perf_counter()
                session.run(None, feed)
                seconds.append(perf_counter() - started)
    return [1000 * median(seconds) for seconds in timings]
