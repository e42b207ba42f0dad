"""How far an accuracy measured on a finite set can be trusted."""

from math import sqrt

_Z = 1.959964  # 95%


def confidence_interval(accuracy: float, images: int) -> tuple[float, float]:
    """Wilson's 95% interval."""
    spread = _Z**2 / images
    centre = (accuracy + spread / 2) / (1 + spread)
    radius = sqrt(spread * accuracy * (1 - accuracy) + spread**2 / 4) / (1 + spread)
    return max(0.0, centre - radius), min(1.0, centre + radius)


def ties(accuracy: float, best: float, images: int) -> bool:
    """Whether an accuracy lies within the best one's interval."""
    return accuracy >= confidence_interval(best, images)[0]
