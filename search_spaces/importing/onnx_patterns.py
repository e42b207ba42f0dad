"""Joins the steps into which exporters split a layer, such as a sigmoid and a product for SiLU.

The joined layer is faster, and pruning and growing recognise it.
"""

from collections.abc import Mapping
from math import isclose, pi, sqrt
from typing import Any, NamedTuple

from torch import Tensor

_HALF_PRECISION = 1e-3  # A constant in a float16 file is rounded by up to about this share.


class Step(NamedTuple):
    """One node of an ONNX graph. An empty name stands for an input that is left out."""

    operator: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


def joined(steps: list[Step], constants: Mapping[str, Tensor]) -> list[Step]:
    """Replaces the last step of each pattern. Its other steps stay, in case others read them."""
    patterns = _Patterns(steps, constants)
    return [
        patterns.activation(step) or patterns.linear(step) or patterns.group_norm(step) or step
        for step in steps
    ]


class _Patterns:
    def __init__(self, steps: list[Step], constants: Mapping[str, Tensor]) -> None:
        self._makers = {name: step for step in steps for name in step.outputs}
        self._constants = constants

    def activation(self, step: Step) -> Step | None:
        """Finds an input times a gate of that same input."""
        if step.operator != "Mul":
            return None
        for first, second in (step.inputs, step.inputs[::-1]):
            if self._inputs(second, "Sigmoid") == [first]:
                return Step("Silu", [first], step.outputs, {})
            if self._inputs(second, "HardSigmoid") == [first] and self._is_usual_gate(second):
                return Step("HardSwish", [first], step.outputs, {})
            # GELU has the factors x, 0.5 and a gate, which come in any order.
            factors = [first, *self._inputs(second, "Mul")]
            for gate in factors if len(factors) == 3 else ():
                x, approximation = self._gelu_input(gate)
                if x and x in factors and any(self._is_number(factor, 0.5) for factor in factors):
                    return Step("Gelu", [x], step.outputs, {"approximate": approximation})
        return None

    def linear(self, step: Step) -> Step | None:
        """Finds a product with a constant matrix, followed by a bias."""
        if step.operator != "Add":
            return None
        for product, bias in (step.inputs, step.inputs[::-1]):
            inputs = self._inputs(product, "MatMul")
            if inputs and inputs[1] in self._constants and bias in self._constants:
                weight, offsets = self._constants[inputs[1]], self._constants[bias]
                if weight.ndim == 2 and offsets.shape == weight.shape[1:]:
                    weights = {"weight": weight.T, "bias": offsets}
                    return Step("Linear", inputs[:1], step.outputs, weights)
        return None

    def group_norm(self, step: Step) -> Step | None:
        """Finds an instance norm of a map that is reshaped into one row for each group."""
        if step.operator != "Reshape":
            return None
        norm = self._inputs(step.inputs[0], "InstanceNormalization")
        rows = self._inputs(norm[0], "Reshape") if norm else []
        if not rows:
            return None
        attributes = self._makers[step.inputs[0]].attributes
        return Step("GroupedRows", [rows[0], *norm[1:], step.inputs[1]], step.outputs, attributes)

    def _gelu_input(self, gate: str) -> tuple[str | None, str]:
        """Returns the x of 1 + erf(x / √2) or of 1 + tanh(√(2/π) (x + …)), and which it is."""
        curve = self._beside(gate, "Add", 1)
        if tanh := self._inputs(curve, "Tanh"):
            terms = self._inputs(self._beside(tanh[0], "Mul", sqrt(2 / pi)), "Add")
            return next(iter(terms), None), "tanh"
        scaled = next(iter(self._inputs(curve, "Erf")), "")
        x = self._beside(scaled, "Div", sqrt(2)) or self._beside(scaled, "Mul", sqrt(0.5))
        return x, "none"

    def _is_usual_gate(self, name: str) -> bool:
        attributes = self._makers[name].attributes
        slope, offset = attributes.get("alpha", 0.2), attributes.get("beta", 0.5)
        return isclose(slope, 1 / 6, rel_tol=_HALF_PRECISION) and offset == 0.5

    def _inputs(self, name: str | None, operator: str) -> list[str]:
        """Returns the inputs of the step that makes a value, if it has this operator."""
        step = self._makers.get(name or "")
        return step.inputs if step and step.operator == operator else []

    def _beside(self, name: str, operator: str, number: float) -> str | None:
        """Returns the other input of the step that makes a value from this number."""
        inputs = self._inputs(name, operator)
        others = [source for source in inputs if not self._is_number(source, number)]
        return others[0] if len(others) == len(inputs) - 1 == 1 else None

    def _is_number(self, name: str, number: float) -> bool:
        value = self._constants.get(name)
        if value is None or value.numel() != 1:
            return False
        return isclose(value.item(), number, rel_tol=_HALF_PRECISION)
