"""The options that say how a trained model is changed, and who teaches, checked and resolved."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from evaluators.compression import names
from evaluators.hardware.target import INT8, Target
from evaluators.training import LESSONS, SOFT
from nas.budgets.budget import Budget
from nas.models.options import named
from search_spaces.errors import InputError
from search_spaces.surgery.factors import DECOMPOSITIONS

AUTO, NO_LESSON, ONE_SHOT, GRADUAL = "auto", "none", "one-shot", "gradual"
SIZE = "weight_bytes"


class Recipe(NamedTuple):
    """What is None or empty is left to the search."""

    methods: tuple[str, ...]
    criterion: str | None
    ranks: str
    schedule: str | None

    @classmethod
    def parse(
        cls,
        budget: Budget,
        target: Target,
        method: str | Sequence[str],
        criterion: str | None,
        ranks: str | None,
        schedule: str | None,
    ) -> "Recipe":
        words = (method if isinstance(method, str) else ",".join(map(str, method))).split(",")
        given = {named("method", one, [AUTO, *names.METHODS]) for one in words if one.strip()}
        if AUTO in given and len(given) > 1:
            raise InputError("--method auto stands alone; name each method, or none")
        recipe = cls(
            tuple(one for one in names.METHODS if one in given),
            criterion and named("criterion", criterion, names.CRITERIA),
            named("rank rule", ranks or names.BUDGET, names.RANK_RULES),
            schedule and named("schedule", schedule, (ONE_SHOT, GRADUAL)),
        )
        recipe._check(budget, target)
        return recipe

    def among(self, group: Sequence[str]) -> tuple[str, ...]:
        return tuple(one for one in self.methods if one in group)

    def _check(self, budget: Budget, target: Target) -> None:
        packing, masks = self.among(names.PACKING), self.among((names.KERNELS, names.WEIGHTS))
        if packing and SIZE not in budget.limits:
            raise InputError(
                f"--method {packing[0]} shrinks only the stored file, not MACs or latency; "
                "give a size, as in --budget 200KB"
            )
        if packing and target.precision == INT8:
            raise InputError(f"--method {packing[0]} would not shrink an int8 target's ONNX file")
        if len(masks) > 1:
            raise InputError("give --method kernels or weights, not both")
        if self.among(names.GROWING) and self.methods != self.among(names.GROWING):
            raise InputError("--method wider and deeper grow a network, and go with no other")
        if self.ranks != names.BUDGET and not () < self.methods == self.among(DECOMPOSITIONS):
            raise InputError(
                f"--ranks {self.ranks} needs a --method from {', '.join(DECOMPOSITIONS)} alone"
            )
        if self.criterion and self.methods and names.CHANNELS not in self.methods:
            if not masks:
                raise InputError("--criterion needs --method channels, kernels or weights")
            if self.criterion not in names.MASK_CRITERIA:
                raise InputError(
                    f"--criterion {self.criterion} ranks whole channels; for {masks[0]}, "
                    f"choose from: {', '.join(names.MASK_CRITERIA)}"
                )


class Lesson(NamedTuple):
    teacher: Any  # None: the model that is being changed, if there is one
    method: str | None  # None: soft labels, where they help
    unlabelled: Path | None

    @classmethod
    def parse(
        cls,
        teacher: Any,
        distil: str | None,
        unlabelled: str | os.PathLike[str] | None,
        has_own_teacher: bool = False,
    ) -> "Lesson":
        method = distil and named("way to distil", distil, (*LESSONS, NO_LESSON))
        if method == NO_LESSON and (teacher is not None or unlabelled):
            raise InputError("--distil none leaves no use for --teacher or --unlabelled")
        if (
            (unlabelled or method not in (None, NO_LESSON))
            and teacher is None
            and not has_own_teacher
        ):
            raise InputError(f"--{'unlabelled' if unlabelled else 'distil'} needs a --teacher")
        if unlabelled and not Path(unlabelled).is_dir():
            raise InputError(f"there is no folder {unlabelled}; --unlabelled takes one of images")
        is_asked_for = teacher is not None or unlabelled
        return cls(
            teacher,
            method or (SOFT if is_asked_for else None),
            Path(unlabelled) if unlabelled else None,
        )
