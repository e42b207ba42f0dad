"""How long it takes to cost a network, beside PyTorch's own counter, and to start the CLI.

python studies/graph_speed.py
"""

import subprocess
import sys
from random import Random
from statistics import median
from time import perf_counter

import torch
from torch.utils.flop_counter import FlopCounterMode

import nas
from search_spaces.backends.module import NetworkModule
from search_spaces.graph.costs import costs


def timed(function, *arguments):
    began = perf_counter()
    function(*arguments)
    return 1000 * (perf_counter() - began)


def by_graph(space, choices):
    return costs(space.build(choices).network)


def by_torch(network):
    with torch.device("meta"), FlopCounterMode(display=False):
        NetworkModule(network).eval()(torch.empty(1, *network.input))


def command(*arguments):
    subprocess.run([sys.executable, "-m", "nas", *arguments], check=True, capture_output=True)


def main():
    space, rng = nas.open_space("mobile"), Random(0)
    draws = [
        {name: rng.choice(options) for name, options in space.decisions.items()} for _ in range(200)
    ]
    ours = [min(timed(by_graph, space, choices) for _ in range(3)) for choices in draws]
    peer = [timed(by_torch, space.build(choices).network) for choices in draws[:30]]
    print(f"build and cost: median {median(ours):.2f} ms, slowest {max(ours):.2f} ms")
    print(f"torch's counter on the meta device: median {median(peer):.0f} ms")
    for arguments in (["--help"], ["inspect", "mobilenet_v2"], ["spaces"]):
        milliseconds = median(timed(command, *arguments) for _ in range(7))
        print(f"nas {' '.join(arguments)}: {milliseconds:.0f} ms")


if __name__ == "__main__":
    main()
