"""A run's results as an Optuna study, for Optuna's own tools of analysis."""

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.study import StudyDirection

from nas.runs.results import Results
from nas.samplers.optuna_study import quiet


def optuna_study(run: Results) -> optuna.Study:
    """Each trained candidate is a trial, whose values are its validation result and its costs."""
    first = StudyDirection.MAXIMIZE if run.objective.higher_is_better else StudyDirection.MINIMIZE
    distributions = {name: CategoricalDistribution(o) for name, o in run.state.decisions.items()}
    with quiet():
        directions = [first, *[StudyDirection.MINIMIZE] * len(run.minimize)]
        study = optuna.create_study(directions=directions)
    for candidate in run.candidates:
        if candidate.result:
            costs = (getattr(candidate.costs, metric) for metric in run.minimize)
            trial = optuna.trial.create_trial(
                params=candidate.choices,
                distributions={name: distributions[name] for name in candidate.choices},
                values=[candidate.result.val[run.objective.name], *costs],
                user_attrs={"id": candidate.id, "fingerprint": candidate.fingerprint},
                constraints={"budget": 0.0 if run.is_eligible(candidate) else 1.0},
            )
            study.add_trial(trial)
    return study
