"""Builds a temperature into a network's weights, so that every file made of them has it."""

from evaluators.model import Model, State
from search_spaces.graph import ops

# Scaling the weight and the bias of one of these scales its output.
_SCALABLE = (ops.Linear, ops.Conv, ops.BatchNorm, ops.LayerNorm, ops.GroupNorm)
# Scaling the input of one of these scales its output.
_HOMOGENEOUS = (ops.Flatten, ops.GlobalPool, ops.AdaptivePool, ops.Pool, ops.Dropout)


def with_temperature(model: Model, temperature: float) -> State | None:
    """Returns weights whose outputs are the model's, divided by the temperature.

    Returns None if no one layer sets the outputs' scale, as when two branches are added last.
    """
    nodes = model.network.nodes
    node = nodes[-1]
    while isinstance(node.op, _HOMOGENEOUS) or node.op == ops.Activation("relu"):
        node = nodes[node.inputs[0]]
    if not isinstance(node.op, _SCALABLE):
        return None
    scaled = (f"{node.name}.weight", f"{node.name}.bias")
    return {
        key: value / temperature if key in scaled else value for key, value in model.weights.items()
    }
