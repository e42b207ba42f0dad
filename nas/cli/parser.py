"""The commands and their options."""

import argparse
from typing import NoReturn

from evaluators.compression.names import CRITERIA, METHODS
from search_spaces.errors import InputError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


_SPACE = "a name from `nas spaces`, scale:NETWORK, FILE.py:NAME or nni:NAME"
_NETWORK = "a run, a reference such as resnet50, a network.json, timm:NAME or FILE.py:NAME"
_MODEL = "a run, an export, timm:NAME or FILE.py:NAME"
_DATA = "--data --objective"
_RECIPE = "--method --criterion --ranks --schedule"
_LESSON = "--teacher --distil --unlabelled"

_OPTIONS: dict[str, dict[str, object]] = {
    "--space": {
        "metavar": "NAME",
        "help": f"{_SPACE} (default: mobile, or a pretrained model for photos)",
    },
    "--space+": {"metavar": "NAME", "action": "append", "help": f"repeatable: {_SPACE}"},
    "--evaluator+": {
        "metavar": "E",
        "help": "auto (default), proxy, train, supernet, latency or FILE.py:NAME",
    },
    "--trials+": {"metavar": "N", "type": int, "help": "networks from each space, time allowing"},
    "--port": {"metavar": "N", "type": int, "help": "on 127.0.0.1 (default: any that is free)"},
    "--html": {"metavar": "FILE", "help": "write one offline file, and serve nothing"},
    "runs": {
        "nargs": "+",
        "metavar": "RUN",
        "help": "folders of searches, trainings or explorations",
    },
    "--from": {
        "metavar": "MODEL",
        "action": "append",
        "dest": "from_",
        "help": f"start from trained weights, repeatable: auto, {_MODEL}",
    },
    "--method": {
        "metavar": "M",
        "action": "append",
        "help": f"how to change the model, repeatable: auto (default), {', '.join(METHODS)}",
    },
    "--criterion": {
        "metavar": "C",
        "help": f"what ranks channels or weights: {', '.join(CRITERIA)}",
    },
    "--ranks": {"metavar": "R", "help": "of decompositions: budget (default), energy or vbmf"},
    "--schedule": {"metavar": "S", "help": "one-shot (default for layers and channels) or gradual"},
    "--teacher": {"metavar": "MODEL", "help": "learn from a run, an export or FILE.py:NAME too"},
    "--distil": {"metavar": "D", "help": "soft (default), logits, hints, attention or none"},
    "--unlabelled": {"metavar": "DIR", "help": "more images, for the teacher to label"},
    "--decision": {
        "metavar": "NAME=A,B",
        "action": "append",
        "dest": "decisions",
        "help": "pin or narrow a decision, repeatable: resolution=96,128 or 'stage*.kernel=3'",
    },
    "--scratch": {"action": "store_true", "help": "leave the network's own weights unused"},
    "--budget": {
        "metavar": "B",
        "action": "append",
        "help": "a hard limit, repeatable: 300M-MACs, 0.6GFLOPs, 2M-params, 5ms, 500fps, 4MB, "
        "256KB-RAM, 20mJ",
    },
    "--data": {
        "metavar": "PATH",
        "help": "a folder per class; a CSV, zip, tar, npz, Parquet, IDX or CIFAR file; or demo, "
        "mnist, fashion-mnist, cifar10, cifar100 or imagenette",
    },
    "--time": {"metavar": "T", "help": "for everything: 90s, 5m (default), 1h30m"},
    "--epochs": {"metavar": "N", "type": int, "help": "train for N epochs, however long it takes"},
    "--minimize": {
        "metavar": "COSTS",
        "help": "the front's costs: up to three of macs,params,size,memory,latency,energy "
        "(default: the first budget's)",
    },
    "--objective": {"metavar": "O", "help": "accuracy (default) or balanced-accuracy"},
    "--target": {
        "metavar": "T",
        "help": "a profile file, or this machine as in onnxruntime,int8,threads=2,batch=8; "
        "also torch or cuda (default: onnxruntime,fp32,threads=1,batch=1)",
    },
    "--precision": {"metavar": "P", "help": "of model.onnx: fp32 or int8 (default: the target's)"},
    "--kit": {
        "metavar": "DIR",
        "help": "write networks to time on another device; or, with --timings, their folder",
    },
    "--timings": {"metavar": "CSV", "help": "the timings that came back from that device"},
    "--sampler": {
        "metavar": "S",
        "help": "front (default), tpe, nsga2, gp, random, nni-tpe, nni-evolution or ray:NAME",
    },
    "--evaluator": {"metavar": "E", "help": "auto (default), proxy, train or supernet"},
    "--trials": {"metavar": "N", "type": int, "help": "try this many candidates, time allowing"},
    "--input": {"metavar": "CxHxW", "help": "the image size, as in 3x224x224"},
    "--classes": {"metavar": "N", "type": int, "help": "the number of classes, without data"},
    "--device": {
        "metavar": "D",
        "help": "cpu, cuda, cuda:1, mps… (default: a GPU if there is one)",
    },
    "--workers": {"metavar": "N", "type": int, "help": "trainings at once (default: the quickest)"},
    "--ray": {"metavar": "ADDRESS", "help": "train on Ray: local, auto, or a cluster's HOST:PORT"},
    "--seed": {"metavar": "N", "type": int, "help": "for the split, sampling and training"},
    "--pick": {"metavar": "P", "help": "best (default), at-budget, an id, or a budget"},
    "--out": {"metavar": "PATH", "help": "where to write"},
    "--dry-run": {"action": "store_true", "help": "print the plan and stop"},
    "--csv": {"action": "store_true", "help": "print every candidate as CSV"},
    "--json": {"action": "store_true", "help": "print one JSON object on stdout"},
    "--quiet": {"action": "store_true", "help": "print no progress"},
    "study": {"nargs": "?", "metavar": "STUDY.toml", "help": "options in a file"},
    "run": {"metavar": "RUN", "help": "a run's folder"},
    "measured": {"nargs": "?", "metavar": "RUN", "help": "time this run's networks, not a sample"},
    "network": {"metavar": "NETWORK", "help": _NETWORK},
    "model": {"metavar": "MODEL", "help": _MODEL},
    "source": {
        "nargs": "?",
        "metavar": "NETWORK",
        "help": f"{_NETWORK} (default: list references)",
    },
    "space": {"nargs": "?", "metavar": "SPACE", "help": f"{_SPACE} (default: all named ones)"},
}

# An option that ends in "!" is required. One that ends in "+" is a variant of that option.
_COMMANDS = {
    "search": (
        "find and train networks within a budget; the same command again resumes",
        f"study --space --from --pick --decision --budget {_DATA} --time --minimize --target "
        f"--sampler --evaluator --trials {_RECIPE} {_LESSON} --input --classes --workers --ray "
        "--device --seed --out --dry-run --quiet",
    ),
    "compress": (
        "prune, decompose or pack a trained network to a budget, and train it back",
        f"model --pick --budget! {_DATA} --time --epochs {_RECIPE} {_LESSON} --input --target "
        "--device --seed --out --quiet",
    ),
    "explore": (
        "compare spaces at matched cost, and find the decisions that matter",
        f"study --space+ --decision --budget {_DATA} --time --target --evaluator+ --trials+ "
        "--input --classes --workers --ray --device --seed --out --quiet",
    ),
    "dashboard": ("show runs in a browser, live", "runs --port --html"),
    "show": ("print a run's front and candidates", "run --csv"),
    "train": (
        "train one network, or a run's pick for longer",
        f"network --pick {_DATA} --time --epochs --input --scratch {_LESSON} --target --device "
        "--seed --out --quiet",
    ),
    "evaluate": ("measure a pick's accuracy on other data", "run --pick --data! --device"),
    "export": (
        "write a pick, or any network, as PyTorch source, weights and ONNX",
        "network --pick --input --classes --scratch --precision --data --out!",
    ),
    "inspect": ("print a network's costs by stage", "source --pick --input --classes --target"),
    "profile": (
        "fit a latency predictor to this machine or another device, or verify a run's networks",
        "measured --target --time --kit --timings --out --quiet",
    ),
    "spaces": ("list the search spaces and their decisions", "space --decision --input --classes"),
}


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="nas",
        description="Hardware-aware neural architecture search for CNNs.",
        epilog="Start with: nas search --space mobile --budget 300M-MACs",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (purpose, options) in _COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        for option in [*options.split(), "--json"]:
            required = {"required": True} if option.endswith("!") else {}
            settings = _OPTIONS[option.rstrip("!")]
            command.add_argument(option.rstrip("!+"), **settings, **required)  # type: ignore[arg-type]
    return parser
