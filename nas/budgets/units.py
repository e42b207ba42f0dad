"""Reading and writing costs, durations and image sizes as people do."""

import re
from collections.abc import Sequence
from decimal import ROUND_CEILING, Context, Decimal
from math import floor, log10
from typing import NamedTuple

from search_spaces.errors import InputError
from search_spaces.graph.ops import Shape


class CostMetric(NamedTuple):
    key: str  # This is a field of `Costs`.
    name: str  # --minimize takes this.
    label: str  # This heads a column.
    unit: str
    title: str  # This names an axis, or a figure that stands alone.


LATENCY, ENERGY = "latency_ms", "energy_mj"
THROUGHPUT = "fps"  # This is only a budget. The target's batch turns it into a latency.

METRICS = {
    metric.key: metric
    for metric in (
        CostMetric("macs", "macs", "MACs", " MACs", "MACs"),
        CostMetric("params", "params", "Params", " params", "Parameters"),
        CostMetric("weight_bytes", "size", "Size", "B", "File size"),
        CostMetric("peak_memory_bytes", "memory", "RAM", "B RAM", "RAM"),
        CostMetric(LATENCY, "latency", "ms", " ms", "Latency (ms)"),
        CostMetric(ENERGY, "energy", "mJ", " mJ", "Energy (mJ)"),
    )
}
COUNTED = tuple(key for key in METRICS if key not in (LATENCY, ENERGY))  # The graph gives these.

_NUMBER = r"\.?\d(?:[\d.,_'\s]*\d)?\.?"  # `_plain_number` then judges any separators.
_PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "b": 10**9, "t": 10**12}
_PREFIXES |= {"ki": 2**10, "mi": 2**20, "gi": 2**30}
_COUNTED_UNITS = (  # Each has its spelling, its metric, and how much of the metric one unit is.
    ("macs?|madds?", "macs", Decimal(1)),
    ("flops?", "macs", Decimal("0.5")),
    ("params?|parameters?", "params", Decimal(1)),
    ("(b|bytes?)(weights?)?", "weight_bytes", Decimal(1)),
    ("(b|bytes?)(ram|memory)", "peak_memory_bytes", Decimal(1)),
)
_FRACTIONS = {"": Decimal(1000), "m": Decimal(1), **dict.fromkeys("uµμ", Decimal("0.001"))}
_MEASURED_UNITS = {
    **{f"{prefix}s": (LATENCY, size) for prefix, size in _FRACTIONS.items()},
    **{f"{prefix}j": (ENERGY, size) for prefix, size in _FRACTIONS.items()},
    "fps": (THROUGHPUT, Decimal(1)),
    "kfps": (THROUGHPUT, Decimal(1000)),
}
_EXAMPLES = "300M-MACs, 0.6GFLOPs, 2M-params, 5ms, 500fps, 4MB (of weights), 256KB-RAM or 20mJ"
_SECONDS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_SECONDS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}
_MAX_CHARACTERS = 64
_MAX_LISTED = 12


def parse_cost(text: str) -> tuple[str, float]:
    """Returns the metric and the amount that a budget such as `300M-MACs` names."""
    parts = re.fullmatch(rf"({_NUMBER})(e\+?\d\d?|)(\D*)", text.strip().lower())
    if not parts or len(parts[0]) > _MAX_CHARACTERS:
        raise InputError(f"cannot read the budget {text!r}; write it like {_EXAMPLES}")
    number, exponent, unit = parts.groups()
    metric, size = _parse_unit(re.sub(r"[\s_-]", "", unit), text)
    is_whole = metric in COUNTED and size <= 1 and not exponent
    exact = Decimal(_plain_number(number, f"the budget {text!r}", is_whole) + exponent) * size
    amount = int(exact) if metric in COUNTED else float(exact)
    if amount <= 0:
        raise InputError(f"the budget {text!r} must be more than zero")
    return metric, amount


def _parse_unit(unit: str, budget: str) -> tuple[str, Decimal]:
    for spelling, metric, size in _COUNTED_UNITS:
        if match := re.fullmatch(f"({'|'.join(_PREFIXES)})(?:{spelling})", unit):
            return metric, _PREFIXES[match[1]] * size
    if unit not in _MEASURED_UNITS:
        raise InputError(f"the budget {budget!r} needs a unit, as in {_EXAMPLES}")
    return _MEASURED_UNITS[unit]


def _plain_number(number: str, subject: str, is_whole: bool = False) -> str:
    """Removes thousands separators, and refuses a number that could be read in two ways.

    `1,500` is 1.5 in much of the world, unless it counts whole things such as parameters.
    """
    decimals = "" if is_whole else r"(\.\d*)?"
    is_grouped = re.fullmatch(rf"[1-9]\d?\d?([,_])\d\d\d(\1\d\d\d)*{decimals}", number)
    if is_grouped and (is_whole or not re.fullmatch(r"\d+,\d+", number)):
        return re.sub("[,_]", "", number)
    if re.fullmatch(r"\d+(\.0?)?" if is_whole else r"\d*\.?\d*", number):
        return number
    advice = "a whole number" if is_whole else "any decimals after a point"
    raise InputError(
        f"cannot read {subject}: {number} is ambiguous; write {advice}, and no thousands separators"
    )


def parse_metric(name: str) -> str:
    if name.strip().lower() in (THROUGHPUT, "throughput"):
        return LATENCY  # The most throughput is the least latency.
    for metric in METRICS.values():
        if name.strip().lower() in (metric.key, metric.name, metric.label.lower()):
            return metric.key
    names = ", ".join(metric.name for metric in METRICS.values())
    raise InputError(f"cannot minimize {name!r}; choose from: {names}")


def parse_duration(time: str | float) -> float:
    """Returns the seconds in `90s`, `5m`, `1h30m` or a plain number of seconds."""
    text = f"{time}s" if isinstance(time, int | float) else time.strip().lower()
    part = rf"({_NUMBER})\s*({'|'.join(sorted(_SECONDS, key=len, reverse=True))})"
    part += r"(?:(?<=[a-z]{2})s)?\s*"  # This allows "mins", but not "ms".
    if len(text) <= _MAX_CHARACTERS and re.fullmatch(f"(?:{part})+", text):
        seconds = sum(
            float(_plain_number(number, f"the time {time!r}")) * _SECONDS[unit]
            for number, unit in re.findall(part, text)
        )
        if seconds > 0:
            return seconds
    raise InputError(f"cannot read the time {time!r}; give it a unit, as in 90s, 5m or 1h30m")


def parse_shape(shape: str | Shape) -> Shape:
    text = shape if isinstance(shape, str) else "x".join(map(str, shape))
    sizes = re.fullmatch(r"([1-9]\d{0,3})[x×,]([1-9]\d{0,3})[x×,]([1-9]\d{0,3})", text.lower())
    if not sizes:
        raise InputError(f"cannot read the input {shape!r}; write CxHxW, as in 3x224x224")
    channels, height, width = map(int, sizes.groups())
    if width in (1, 3) and channels > 4:
        raise InputError(f"the input {shape!r} is CxHxW: did you mean {width}x{channels}x{height}?")
    return channels, height, width


def format_count(count: float, digits: int = 3) -> str:
    """Writes so many significant digits, as in 300M, 3.5M or 12.4K."""
    count = float(f"{count:.{digits}g}")
    step = min(4, floor(log10(count) / 3)) if count >= 1 else 0
    return f"{count / 1000**step:.12g}{['', 'K', 'M', 'G', 'T'][step]}"


def format_cost(metric: str, amount: float, digits: int = 3) -> str:
    return _number(metric, amount, digits) + METRICS[metric].unit


def format_limit(metric: str, amount: float, below: float) -> str:
    """Writes a short budget that admits `amount`, but not `below`."""
    for digits in range(3, 13):
        limit = float(Context(digits, ROUND_CEILING).create_decimal(str(amount)))
        if limit < below:
            break
    return format_cost(metric, limit, digits)


def _number(metric: str, amount: float, digits: int = 3) -> str:
    if metric in COUNTED:
        return format_count(amount, digits)
    return f"{float(f'{amount:.{digits}g}'):.12g}"


def format_amount(metric: str, amount: float) -> str:
    """Leaves out the metric's name, for a column that is headed with it."""
    return _number(metric, amount) + ("B" if metric.endswith("bytes") else "")


def format_quantity(count: float, noun: str) -> str:
    """Writes "1 epoch", "2.5 epochs" or "1,200 networks"."""
    number = f"{count:,.0f}" if count >= 100 else f"{count:.3g}"
    return f"{number} {noun}" if number == "1" else f"{number} {noun}s"


def format_options(options: Sequence[object]) -> str:
    """Lists a decision's options as a study file spells them. A long list is shortened."""
    words = [str(option).lower() if isinstance(option, bool) else str(option) for option in options]
    if len(words) > _MAX_LISTED:
        words = [*words[:3], f"... ({len(words)} steps)", words[-1]]
    return ", ".join(words)


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours / 24:.0f}d"
    parts = [(hours, "h"), (minutes, "m")] if hours else [(minutes, "m"), (rest, "s")]
    return "".join(f"{count}{unit}" for count, unit in parts if count) or "0s"


def format_shape(shape: Shape) -> str:
    return "x".join(map(str, shape))
