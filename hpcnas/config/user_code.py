"""Imports the code that the user's own command, config file or program names."""

from typing import Any

from hpcnas import spaces, strategies
from hpcnas.architecture import blocks
from hpcnas.config.settings import validate


def import_user_code(given: dict[str, Any]) -> dict[str, Any]:
    """Imports the given blocks, space and strategy, any of which may define blocks.

    It returns the settings, with the modules of all the user's blocks under "blocks".
    This comes before any other setting is read, since an architecture's text may use those blocks.
    """
    named = validate({name: given[name] for name in ("blocks", "space", "strategy") if name in given})
    blocks.import_modules(named.blocks)
    if named.space:
        spaces.resolve(named.space)
    if named.strategy and named.strategy not in strategies.STRATEGIES:
        strategies.resolve(named.strategy)
    modules = blocks.user_modules()
    return {name: value for name, value in given.items() if name != "blocks"} | (
        {"blocks": modules} if modules else {}
    )
