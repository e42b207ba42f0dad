"""Implements RegNet's rule for widths and depths (Radosavovic et al., 2020)."""

from itertools import groupby
from math import log
from typing import NamedTuple

from search_spaces.blocks.layers import round_channels
from search_spaces.blocks.residual import Residual, regnet_block
from search_spaces.graph.builder import Value


class RegNet(NamedTuple):
    depth: int
    initial_width: float  # The paper calls this w0.
    slope: float  # The paper calls this wa.
    multiplier: float  # The paper calls this wm.
    group_width: int
    se: bool = False

    def stages(self) -> list[tuple[int, int]]:
        """Returns each stage's channels and blocks.

        Widths rise linearly, and are rounded to powers of the multiplier.
        """
        powers = [0]
        for index in range(1, self.depth):
            power = round(log(1 + self.slope * index / self.initial_width, self.multiplier))
            powers.append(min(power, powers[-1] + 1))
        stages = []
        for power, blocks in groupby(powers):
            width = 8 * max(1, round(self.initial_width * self.multiplier**power / 8))
            stages.append((round_channels(width, min(width, self.group_width)), len(list(blocks))))
        return stages


def regnet_stages(x: Value, rule: RegNet, strides: list[int]) -> Value:
    for number, ((channels, blocks), stride) in enumerate(
        zip(rule.stages(), strides, strict=True), start=1
    ):
        with x.scope(f"stage{number}"):
            for index in range(1, blocks + 1):
                squeezed = round(x.channels / 4) if rule.se else 0
                shape = Residual(channels, stride if index == 1 else 1, squeezed)
                groups = max(1, channels // rule.group_width)
                x = regnet_block(x, f"block{index}", shape, channels, groups)
    return x
