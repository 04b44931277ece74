"""A pretended trainer that holds a search part of the way through, however slow or quick the machine is."""

import re
import time
from pathlib import Path

from tests import pretend

TRAINER = "tests.cluster.held_back:Trainer"
FREE_TRIALS = 6
HOLD = "hold"  # later trials do not end while the job's folder has a file of this name


class Trainer(pretend.Trainer):
    def run(self, job, report):
        number = re.search(r"search-(\d+)\.", getattr(job, "save_to", None) or "")
        while number and int(number[1]) >= FREE_TRIALS and Path(HOLD).exists():
            time.sleep(0.1)
            report(0.5)
        return super().run(job, report)
