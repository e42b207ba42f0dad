"""The command line, built from the entry points' signatures and the declared options."""

import argparse
from inspect import signature
from typing import Any, NoReturn

import nas
from nas.cli.commands import COMMANDS
from nas.options.declaration import OPTIONS
from search_spaces.errors import InputError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="nas",
        description="Hardware-aware neural architecture search for CNNs.",
        epilog="Start with: nas search --space mobile --budget 300M-MACs",
    )
    parser.add_argument("--version", action="version", version=f"nas {nas.__version__}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        subparser = subparsers.add_parser(
            name, help=command.purpose, description=command.purpose, allow_abbrev=False
        )
        for key, metavar, count, description in filter(None, [command.subject, command.objects]):
            subparser.add_argument(key, metavar=metavar, nargs=count, help=description)
        taken = {key for function in command.takes for key in signature(function).parameters}
        groups: dict[str, Any] = {}
        for key, option in OPTIONS.items():
            if key in taken - {command.subject[0]}:
                if option.group not in groups:
                    groups[option.group] = subparser.add_argument_group(option.group)
                flag = "decision" if key == "decisions" else key.rstrip("_").replace("_", "-")
                groups[option.group].add_argument(
                    f"--{flag}", dest=key, required=key in command.required, **_settings(key)
                )
    return parser


def _settings(key: str) -> dict[str, Any]:
    option = OPTIONS[key]
    if option.metavar is None:
        return {"action": "store_true", "help": option.help}
    return {
        "action": "append" if option.repeatable else "store",
        "type": int if option.is_number else str,
        "metavar": option.metavar,
        "help": option.help + ("; repeatable" if option.repeatable else ""),
    }
