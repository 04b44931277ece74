"""Says in words how pretrained networks have fared in a run."""

from hpcnas.runs.events import Trial
from hpcnas.runs.run import Run


def race_remarks(run: Run, winner: Trial) -> list[str]:
    """Returns the outcome of the race, and the origin and licence of the winner's weights."""
    remarks = []
    if raced := run.history.raced:
        remarks.append(
            f"Early on, pretrained networks scored {raced.pretrained_score:.2%} and new ones "
            f"{raced.scratch_score:.2%}. Their trials are in pretrained.csv."
        )
    for source in run.info.pretrained:
        if source.name == winner.pretrained:
            licence = f"whose licence is {source.licence}" if source.licence else "which names no licence"
            remarks.append(f"The winner holds weights of {source.name}, {licence}.")
    return remarks
