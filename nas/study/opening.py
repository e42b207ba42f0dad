"""What every command records about its run, and says on opening it."""

import hashlib
import os
from pathlib import Path
from typing import Any

import torch

from evaluators.data import named_set
from evaluators.data.dataset import Dataset
from evaluators.hardware.device import describe_device
from evaluators.hardware.profile import Profile
from evaluators.hardware.target import Target
from nas.budgets.budget import Budget
from nas.budgets.units import format_shape
from nas.runs.folder import RunFolder
from nas.study.settings import data_name
from nas.targets.deployment import MAX_MARGIN, Deployment
from search_spaces.spaces.space import TaskShape


def data_settings(data: Dataset) -> dict[str, Any]:
    return {
        "data_digest": data.digest,
        "class_names": data.classes,
        "images": {name: len(part) for name, part in data.parts.items()},
        "balanced_images": {"val": round(data.val.balanced_count)},
        "uneven": data.is_uneven,
    }


def data_origin(source: Any, data: Dataset | None) -> dict[str, Any]:
    """What to call the data, and where a later command finds it: nowhere, if it was in memory."""
    location = None
    if isinstance(source, str | os.PathLike):
        location = named_set(source) or str(Path(source).expanduser().resolve())
    name = None if source is None else data_name(source)
    return {"data": location, "data_name": name, "data_notes": data.notes if data else []}


def target_settings(target: Target, given: Profile | None) -> dict[str, Any]:
    digest = hashlib.sha256(given.samples.encode()).hexdigest()[:16] if given else None
    return {"target": str(target), "profile_digest": digest}


def describe_budget(deployment: Deployment, budget: Budget, device: torch.device) -> list[str]:
    flops = " (1 MAC = 2 FLOPs)" if "macs" in budget.limits else ""
    line = f"Budget: {budget}{flops}. Running on {describe_device(device)}."
    return [line, *_describe_target(deployment, budget)]


def describe_folder(folder: RunFolder) -> str:
    if folder.settings_file.exists():
        return f"{folder.path} exists, so that run would be resumed in the time it has left."
    return f"The run would be written to {folder.path}."


def _describe_target(deployment: Deployment, budget: Budget) -> list[str]:
    if (profile := deployment.profile) is None:
        return []
    where = "this machine" if deployment.benchmarker else profile.hardware
    line = (
        f"Target: {deployment.target} on {where}. Its profile predicts "
        f"{profile.latency.errors.within_10_percent:.0%} of unseen networks within 10%."
    )
    if (aim := deployment.aim(budget)) != budget:
        reason = "noise" if deployment.benchmarker else "the error of predictions"
        line += f" Aiming at {aim}, to leave room for {reason}."
    if not deployment.benchmarker and (p95 := profile.latency.errors.p95) > MAX_MARGIN:
        line += f" One prediction in 20 is off by over {p95:.0%}, which is more than that room."
    return [line]


def describe_task(task: TaskShape) -> str:
    return f"{task.classes:,} classes of {format_shape(task.input)} images"


def describe_data(data: Dataset) -> list[str]:
    sizes = (
        f"{len(data.train):,} to train, {len(data.val):,} to validate, {len(data.test):,} to test"
    )
    return [f"Data: {describe_task(data.task)}; {sizes}.", *data.notes]
