"""A Tune trial: one order, in an actor that keeps the images for the next."""

from typing import Any

import ray
from ray import tune

from nas.workers.messages import Lost
from nas.workers.work import WorkerResources, serve

ENDING = "ending"


class Training(tune.Trainable):
    def setup(  # type: ignore[override]
        self, config: dict[str, Any], desk: Any, seat: WorkerResources, arrays: list[Any]
    ) -> None:
        """`arrays` holds a reference, so each node fetches them once and its workers share them."""
        self._desk, self._site = desk, seat.taken(ray.get(arrays[0]))

    def step(self) -> dict[str, Any]:
        desk, trial = self._desk, self.trial_id
        try:
            order = ray.get(desk.take.remote(trial))
        except ray.exceptions.RayActorError:
            return {"done": True, ENDING: Lost("dismissed")}
        ending = serve(order, self._site, lambda message: ray.get(desk.post.remote(trial, message)))
        return {"done": True, ENDING: ending}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True
