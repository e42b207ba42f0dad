"""Measuring how a network's latency divides among its layers, with ONNX Runtime's profiler."""

import json
from collections import Counter, defaultdict
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from evaluators.hardware.random_weights import noise, random_weight_model
from evaluators.hardware.runtime import open_session
from evaluators.hardware.target import Target
from search_spaces.backends.onnx import INPUT
from search_spaces.graph.network import Network

_RUNS = 9
_KERNEL = "_kernel_time"


def measured_shares(network: Network, target: Target) -> tuple[dict[str, float], float]:
    """By node, and the milliseconds in all. Fused layers count as one of their number."""
    feed = {INPUT: noise(target.batch, network.input)}
    with TemporaryDirectory() as folder:
        model = random_weight_model(network, target.precision)
        session = open_session(model, target.threads, trace=Path(folder, "trace"))
        for _ in range(_RUNS):
            session.run(None, feed)
        events = json.loads(Path(session.end_profiling()).read_bytes())
    timings = defaultdict(list)
    for event in events:
        if event["name"].endswith(_KERNEL):
            timings[event["name"]].append(event["dur"])
    names, owner = {node.name for node in network.nodes}, network.nodes[1].name
    spent = Counter[str]()
    for kernel, microseconds in timings.items():
        # A change of layout that the runtime put in goes to the layer before it.
        owner = name if (name := kernel.partition("/")[0]) in names else owner
        spent[owner] += median(microseconds)
    total = max(1, spent.total())
    return {name: round(amount / total, 5) for name, amount in spent.items()}, total / 1000
