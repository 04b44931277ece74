"""Reads the command line. Flags are made from the fields of Settings, which also checks their values."""

import argparse
from typing import Any, NoReturn, get_args

from hpcnas import __version__
from hpcnas.cli.commands import COMMANDS, Command
from hpcnas.config.config_file import read_config
from hpcnas.config.settings import TABLE_FLAGS, Settings, flag
from hpcnas.errors import InputError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if "are required" in message:  # perhaps because a flag with several values took it
            message += f" ({self.format_usage().strip()})"
        raise InputError(f"{message}. See python -m hpcnas --help")


def read_arguments(words: list[str]) -> tuple[Command, dict[str, Any]]:
    """Returns the command, and just those values that the flags or the config file gave."""
    name, words = (words[0], words[1:]) if words and not words[0].startswith("-") else ("search", words)
    if name not in COMMANDS:
        raise InputError(f"there is no command {name!r}: choose from {', '.join(COMMANDS)}")
    command = COMMANDS[name]
    given = vars(_parser(name, command).parse_args(words))
    from_file = read_config(given.pop("config")) if "config" in given else {}
    from_file = {
        name: value
        for name, value in from_file.items()
        if name in command.settings or name not in Settings.model_fields
    }
    for table in TABLE_FLAGS.keys() & given.keys():
        given[table] = from_file.get(table, {}) | dict(given[table])
    return command, from_file | given


def _parser(name: str, command: Command) -> argparse.ArgumentParser:
    others = "\n".join(f"  {other:<10}{known.about}" for other, known in COMMANDS.items())
    parser = _Parser(
        prog=f"python -m hpcnas {'[search]' if name == 'search' else name}",
        usage=" ".join(
            [
                "%(prog)s",
                *(details.get("metavar", "") for word, details in command.own.items() if word[0] != "-"),
                *(
                    f"{word} {details['metavar']}"
                    for word, details in command.own.items()
                    if details.get("required")
                ),
                "[options]",
            ]
        ),
        description=command.about,
        epilog=f"commands, each with its own --help:\n{others}" if name == "search" else None,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"hpcnas {__version__}")
    for word, details in command.own.items():
        parser.add_argument(word, **details)
    if set(command.settings) - {"blocks"}:
        parser.add_argument(
            "--config", metavar="FILE.toml", help="settings under these names; flags override it"
        )
    for setting in command.settings:
        if flag(setting) not in command.own:
            _add_setting(parser, setting)
    return parser


def _add_setting(parser: argparse.ArgumentParser, name: str) -> None:
    field = Settings.model_fields[name]
    if name in TABLE_FLAGS:
        parser.add_argument(
            flag(name), dest=name, action="append", type=_pair, metavar="NAME=VALUE", help=field.description
        )
        return
    if field.annotation is bool:
        parser.add_argument(flag(name), action="store_true", help=field.description)
        return
    if name == "pretrained":
        parser.add_argument(flag(name), nargs="*", action="extend", metavar="NAME", help=field.description)
        return
    if not field.description:
        parser.add_argument(flag(name), help=argparse.SUPPRESS)
        return
    literals = [value for part in (field.annotation, *get_args(field.annotation)) for value in get_args(part)]
    choices = [value for value in literals if isinstance(value, str)]
    about = f"{field.description}{': ' if choices else ''}{', '.join(choices)}"
    about += f" (default {field.default})" if field.default not in (None, []) else ""
    many: dict[str, Any] = {"nargs": "+", "action": "extend"} if field.default == [] else {}
    parser.add_argument(flag(name), metavar=name.rpartition("_")[2].upper(), help=about, **many)


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} should be NAME=VALUE")
    return name.strip().replace("-", "_"), value.strip()
