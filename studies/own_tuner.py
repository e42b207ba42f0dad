"""A space and the evaluator in a Tuner of your own, with ASHA.

python studies/own_tuner.py [DATA]
"""

import sys
from tempfile import TemporaryDirectory

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import BasicVariantGenerator

import nas


def objective(choices, space, evaluator):
    for result in evaluator.rungs(space.network(choices), epochs=[1, 3, 9]):
        tune.report(result)


def best_of(samples, data, storage):
    evaluator = nas.Evaluator(data)
    space = nas.open_space(
        "mobile",
        input=evaluator.input,
        classes=evaluator.classes,
        decisions={"width": [0.125, 0.25], "depth": 0.25},
    )
    tuner = tune.Tuner(
        tune.with_parameters(objective, space=space, evaluator=evaluator),
        param_space={name: tune.choice(options) for name, options in space.decisions.items()},
        tune_config=tune.TuneConfig(
            metric="val_accuracy",
            mode="max",
            search_alg=BasicVariantGenerator(random_state=0),
            scheduler=ASHAScheduler("epochs", max_t=9, reduction_factor=3),
            num_samples=samples,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(storage_path=storage, verbose=0),
    )
    return tuner.fit().get_best_result().metrics


if __name__ == "__main__":
    with nas.local_ray(), TemporaryDirectory() as folder:
        best = best_of(12, sys.argv[1] if len(sys.argv) > 1 else "demo", folder)
    print(f"{best['val_accuracy']:.1%} on validation at {best['macs']:,} MACs")
