"""The network that a practitioner would write without a search."""

from hpcnas.architecture import Architecture, Task, parse
from hpcnas.errors import InputError
from hpcnas.planning.policy import Policy
from hpcnas.planning.regularisation import shifts

_TEXT = "convbn({},pool=2) convbn({}) convbn({},pool=2) convbn({},pool=2) dense({})"
_WIDTHS = (32, 48, 64, 96, 128)


def reference_network(task: Task, max_params: int | None, flip: bool) -> Architecture:
    """The widest that fits, with all widths scaled alike, and multiples of 8 unless none of those fits.

    It gets moderate shifts, without which a long training would only overfit.
    """
    for multiple in (8, 1):
        for thousandths in range(1000, 0, -1):
            widths = [multiple * round(width * thousandths / 1000 / multiple) for width in _WIDTHS]
            if not all(widths):
                break
            network = parse(
                _TEXT.format(*widths)
                + (" flip(0.5)" if flip else "")
                + f" shift({shifts(task, Policy())[1]})"
            )
            if max_params is None or network.cost(task).params <= max_params:
                return network
    raise InputError(f"the reference network cannot be narrowed to {max_params:,} parameters")
