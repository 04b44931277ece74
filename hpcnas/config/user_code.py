"""Imports the code that the user's own command, config file or program names."""

from typing import Any

from hpcnas import spaces
from hpcnas.architecture import blocks
from hpcnas.config.settings import validate


def import_user_code(given: dict[str, Any]) -> dict[str, Any]:
    """Imports the given blocks and space, and returns the settings with the modules of all the user's blocks.

    This comes before any other setting is read, since an architecture's text may use those blocks.
    """
    named = validate({name: given[name] for name in ("blocks", "space") if name in given})
    blocks.import_modules(named.blocks)
    if named.space:
        spaces.resolve(named.space)
    modules = blocks.user_modules()
    return {name: value for name, value in given.items() if name != "blocks"} | (
        {"blocks": modules} if modules else {}
    )
