"""Reads the Slurm job's name and time limit, and passes an exit status back to the job script."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from hpcnas.durations import parse_duration
from hpcnas.errors import Stopped


def job_name() -> str | None:
    """Returns a name that stays the same when the job is requeued, or None outside a job."""
    if "SLURM_JOB_ID" not in os.environ:
        return None
    if "SLURM_ARRAY_TASK_ID" in os.environ:
        return f"job-{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return f"job-{os.environ['SLURM_JOB_ID']}"


def leave_status(status: int) -> None:
    """Tells the job script the status to act on if rank 0 ended now, in the file that the script has made.

    The launcher's own status will not do: srun's is that of any process that was killed, or of a slow rank.
    """
    if file := os.environ.get("HPCNAS_STATUS_FILE"):
        # In place, since a rename could stay hidden from the script's node for a while.
        with suppress(OSError), Path(file).open("r+") as opened:
            opened.write(f"{status:<3}")


def leave_last_status(status: int) -> None:
    """Tells the job script rank 0's exit status. A stopped job is requeued only if it made progress."""
    file = os.environ.get("HPCNAS_STATUS_FILE")
    with suppress(OSError):
        if file and status == Stopped.exit_status and Path(file).read_text().strip() != str(status):
            print("hpcnas: this job has saved nothing, so it does not requeue itself", file=sys.stderr)
            status = 1
    leave_status(status)


def seconds_left() -> float | None:
    """Returns the seconds until the job's time limit, or None outside a job or without a limit."""
    if "SLURM_JOB_ID" not in os.environ:
        return None
    if "SLURM_JOB_END_TIME" in os.environ:  # from Slurm 23.02, which puts a year for no limit
        left = int(os.environ["SLURM_JOB_END_TIME"]) - time.time()
        return left if left < 364 * 86400 else None
    if not shutil.which("squeue"):
        return None
    job = str(job_name()).removeprefix("job-")
    answer = subprocess.run(["squeue", "-h", "-j", job, "-o", "%L"], capture_output=True, text=True).stdout
    return parse_duration(answer) if answer[:1].isdigit() else None
