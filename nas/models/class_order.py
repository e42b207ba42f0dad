"""Making a classifier's outputs line up with a data set's classes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from evaluators.model import Model
from search_spaces.errors import InputError
from search_spaces.graph.rewriting import as_logits, retargeted

if TYPE_CHECKING:
    from torch import Tensor

Order = list[int]  # For each class of the data, this gives the model's output.


def with_two_logits(model: Model) -> Model:
    """Turns a single logit z into (0, z), whose softmax gives the same probability as its sigmoid.

    Any other model is returned as it is.
    """
    network = as_logits(model.network)
    if network.classes != 1 or network.classifier is None:
        return model
    weights = dict(model.weights)
    for key, value in _per_class(model).items():
        weights[key] = value[[0, 0]]
        if key.endswith((".weight", ".bias")):
            weights[key][0] = 0
    return Model(retargeted(network, None, 2), weights)


def reordered(model: Model, order: Order) -> Model:
    if order != sorted(order) and model.network.classifier is None:
        raise InputError(
            "cannot reorder this model's classes: it does not end in a linear layer or convolution"
        )
    moved = {key: value[order] for key, value in _per_class(model).items()}
    return Model(model.network, model.weights | moved)


def order_by_name(names: Sequence[str], classes: Sequence[str]) -> Order | None:
    """Returns None unless both name the same classes, whatever their letter case."""
    outputs = {name.casefold(): index for index, name in enumerate(names)}
    if len(outputs) != len(names) or sorted(outputs) != sorted(map(str.casefold, classes)):
        return None
    return [outputs[name.casefold()] for name in classes]


def matching_order(outputs: "Tensor", labels: "Tensor") -> Order:
    """Returns the order that gives the images' own classes the most probability."""
    from scipy.optimize import linear_sum_assignment

    classes = outputs.shape[1]
    votes = outputs.new_zeros(classes, classes).index_add_(0, labels, outputs.softmax(1))
    order: Order = linear_sum_assignment(votes.numpy(), maximize=True)[1].tolist()
    return order


def cross_reordered(outputs: "Tensor", labels: "Tensor") -> "Tensor":
    """Reorders every other row by what the remaining rows suggest.

    With many classes, an order that is judged on the rows that chose it makes any model look good.
    """
    result = outputs.clone()
    even, odd = slice(0, None, 2), slice(1, None, 2)
    for chosen_on, applied_to in ((even, odd), (odd, even)):
        order = matching_order(outputs[chosen_on], labels[chosen_on])
        result[applied_to] = outputs[applied_to][:, order]
    return result


def _per_class(model: Model) -> dict[str, "Tensor"]:
    prefixes, classes = model.network.classifier_prefixes, model.network.classes
    return {
        key: value
        for key, value in model.weights.items()
        if key.startswith(prefixes) and value.shape[:1] == (classes,)
    }
