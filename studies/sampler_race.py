"""Race `nas.FrontSampler` against Optuna's samplers on tables of fully trained networks.

    python studies/sampler_race.py TABLES_FOLDER [TABLE.csv:ACCURACY:COST ...]

The budget is the table's median cost. Regret is the accuracy missed against the table's best
network, averaged over 46 cost ceilings from the 5th percentile up to the budget. The speed-up is
how many times fewer trainings FrontSampler needs to reach the mean regret of the best peer after
100 trainings. Repeated and over-budget proposals cost the peers nothing; FrontSampler may make
none. The peers' results are kept in results/sampler_peers.csv, by Optuna's version.
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import optuna
import pandas as pd

import nas

TRAININGS = 100
TASKS = [
    "nas-bench-macro.csv:acc:macs",
    "nas-bench-macro.csv:acc:params",
    "nas-bench-201.csv:acc_cifar100:lat_pixel3",
    "nas-bench-201.csv:acc_in16:lat_edgegpu",
    "nas-bench-201.csv:acc_cifar10:lat_raspi4",
]
CACHE = Path(__file__).parent / "results" / "sampler_peers.csv"
GP_SEEDS = 5  # a run of Optuna's GP takes over a minute


@dataclass
class Task:
    """One table, with an accuracy to raise and a cost to keep under the budget."""

    name: str
    choices: pd.DataFrame
    accuracy: np.ndarray
    cost: np.ndarray

    @classmethod
    def parse(cls, text: str) -> "Task":
        path, accuracy, cost = text.rsplit(":", 2)
        table = pd.read_csv(path)
        name = f"{Path(path).stem}:{accuracy}:{cost}"
        return cls(
            name,
            table.filter(regex=r"^x\d+$"),
            table[accuracy].to_numpy(float),
            table[cost].to_numpy(float),
        )

    def __post_init__(self) -> None:
        self.budget = float(np.median(self.cost))
        self.space = {
            name: optuna.distributions.CategoricalDistribution(sorted(set(column.tolist())))
            for name, column in self.choices.items()
        }
        self.rows = {
            tuple(row): index for index, row in enumerate(self.choices.to_numpy().tolist())
        }

    def row(self, params: dict[str, int]) -> int:
        return self.rows[tuple(params[name] for name in self.space)]

    def regret(self, trained: list[int]) -> np.ndarray:
        """After each training. A ceiling with nothing under it yet scores its 10th percentile."""
        ceilings = np.quantile(self.cost, np.linspace(0.05, 0.5, 46))
        under = [self.accuracy[self.cost <= ceiling] for ceiling in ceilings]
        floor = np.array([np.quantile(each, 0.1) for each in under])
        reached = np.where(
            self.cost[trained, None] <= ceilings, self.accuracy[trained, None], floor
        )
        reached = np.maximum.accumulate(np.maximum(reached, floor))
        return (np.array([each.max() for each in under]) - reached).mean(axis=1)


def run(task: Task, sampler: optuna.samplers.BaseSampler, proposals: int) -> list[int]:
    """The distinct rows within the budget that the sampler proposes, in order."""
    study = optuna.create_study(directions=["maximize", "minimize"], sampler=sampler)
    trained: list[int] = []
    for _ in range(proposals):
        trial = study.ask(task.space)
        row = task.row(trial.params)
        trial.set_constraint("budget", task.cost[row] / task.budget - 1)
        study.tell(trial, [task.accuracy[row], np.log(task.cost[row])])
        if task.cost[row] <= task.budget and row not in trained:
            trained.append(row)
        if len(trained) == TRAININGS:
            break
    return trained


def peer_run(task: Task, peer: str, seed: int) -> list[int]:
    if peer == "random":
        return (
            np.random.default_rng(seed)
            .permutation(np.flatnonzero(task.cost <= task.budget))[:TRAININGS]
            .tolist()
        )
    sampler = {
        "tpe": lambda: optuna.samplers.TPESampler(seed=seed),
        "nsga2": lambda: optuna.samplers.NSGAIISampler(seed=seed, population_size=20),
        "gp": lambda: optuna.samplers.GPSampler(seed=seed),
    }[peer]()
    trained = run(task, sampler, 6 * TRAININGS)
    return trained + trained[-1:] * (TRAININGS - len(trained))


def peer_regret(task: Task, peer: str, seed: int) -> float:
    key = f"{task.name},{optuna.__version__},{peer},{seed}"
    known = dict(line.rsplit(",", 1) for line in CACHE.read_text().splitlines())
    if key not in known:
        known[key] = f"{task.regret(peer_run(task, peer, seed))[-1]:.5f}"
        with CACHE.open("a") as file:
            print(key, known[key], sep=",", file=file)
    return float(known[key])


def own_run(task: Task, seed: int) -> list[int]:
    sampler = nas.FrontSampler(
        space=task.space,
        cost=lambda params: task.cost[task.row(params)],
        budget=task.budget,
        seed=seed,
    )
    trained = run(task, sampler, TRAININGS)
    if len(trained) < TRAININGS:
        sys.exit(
            f"{task.name}: {TRAININGS - len(trained)} proposals were repeats or over the budget"
        )
    return trained


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument(
        "tasks", nargs="*", default=TASKS, help="TABLE.csv:ACCURACY_COLUMN:COST_COLUMN"
    )
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--peers", default="random,nsga2,tpe,gp")
    parser.add_argument("--goal", type=float, default=4.0, help="the geometric mean to reach")
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seeds = range(args.first_seed, args.first_seed + args.seeds)

    speedups = []
    for task in (Task.parse(f"{args.tables}/{text}") for text in args.tasks):
        own = np.mean([task.regret(own_run(task, seed)) for seed in seeds], axis=0)
        peers = {
            peer: np.mean(
                [
                    peer_regret(task, peer, seed)
                    for seed in seeds[: GP_SEEDS if peer == "gp" else None]
                ]
            )
            for peer in args.peers.split(",")
        }
        reached = np.flatnonzero(own <= min(peers.values()))
        # One that never catches up scores the ratio of the final regrets, which is under 1.
        speedups.append(
            TRAININGS / (reached[0] + 1) if len(reached) else min(peers.values()) / own[-1]
        )
        regrets = ", ".join(
            f"{name} {value:.3f}" for name, value in {"own": own[-1], **peers}.items()
        )
        print(f"{task.name}: {speedups[-1]:.1f}x; regret after {TRAININGS}: {regrets}", flush=True)

    mean = float(np.exp(np.log(speedups).mean()))
    print(f"geometric mean {mean:.2f}x (goal {args.goal}), worst {min(speedups):.2f}x (goal 1.5)")
    sys.exit(mean < args.goal or min(speedups) < 1.5)


if __name__ == "__main__":
    main()
