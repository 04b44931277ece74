"""Ends a training with a status that says why."""

from hpcnas.training.job import Status


class TrainingFailed(Exception):
    """The training cannot give a result."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status
