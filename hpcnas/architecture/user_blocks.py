"""Blocks from outside the package. Only the user's own command or program ever imports them."""

import importlib
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Protocol

from hpcnas.architecture.block import BLOCKS, Block
from hpcnas.errors import InputError, reason_for


class _HasLayers(Protocol):
    @property
    def layers(self) -> tuple[Block, ...]: ...


def user_blocks() -> list[type[Block]]:
    """Lists the registered blocks that are not built in, in an order that does not depend on the imports'."""
    return [kind for _, kind in sorted(BLOCKS.items()) if _is_users(kind)]


def user_modules() -> list[str]:
    """Lists the modules that another process must import to know the same blocks as this one."""
    for kind in user_blocks():
        if kind.__module__ == "__main__":
            raise InputError(
                f"the block {kind.word} is defined in the running script or notebook, which the processes "
                "that train cannot import: move it into a file of its own, and import that"
            )
    return list(dict.fromkeys(kind.__module__ for kind in user_blocks()))


def modules_of(architecture: _HasLayers) -> dict[str, str]:
    """Returns the module of each user's block in the architecture, by the block's word."""
    kinds = (type(block) for layer in architecture.layers for block in layer.walk())
    return {kind.word: kind.__module__ for kind in kinds if _is_users(kind)}


def require(modules: Mapping[str, str]) -> None:
    """Raises InputError unless the blocks that a saved model names are registered. It imports nothing."""
    if missing := {word: module for word, module in modules.items() if word not in BLOCKS}:
        flags = " ".join(f"--blocks {module}" for module in dict.fromkeys(missing.values()))
        raise InputError(
            f"the network needs blocks that are not built in ({', '.join(missing)}): "
            f"pass {flags}, or in Python import that module first"
        )


def import_modules(names: Iterable[str], search_path: Iterable[str] = ()) -> None:
    """Imports modules, which registers their blocks. A name may also be the path of a .py file.

    Modules are also sought in the working directory and in the folders of `search_path`.
    """
    for name in names:
        file = Path(name).expanduser().absolute() if name.endswith(".py") else None
        if file and not file.is_file():
            raise InputError(f"cannot load the blocks of {name}: there is no such file")
        folders = [*([str(file.parent)] if file else []), *search_path, str(Path.cwd())]
        sys.path += [folder for folder in dict.fromkeys(folders) if folder not in sys.path]
        try:
            module = importlib.import_module(file.stem if file else name)
        except Exception as error:  # the user's code can raise anything
            raise InputError(f"cannot load the blocks of {name}: {reason_for(error)}") from None
        if file and not (module.__file__ and file.samefile(module.__file__)):
            raise InputError(
                f"cannot load the blocks of {name}: another module is called {file.stem}; rename it"
            )


def _is_users(kind: type[Block]) -> bool:
    return not kind.__module__.startswith("hpcnas.")
