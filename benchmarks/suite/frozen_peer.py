"""The frozen peer: a logistic regression on DINOv2's class token and mean patch token.

It takes the highest resolution at which all images fit the time, or else the lowest and fewer images.
"""

import time

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import Dinov2Model

from benchmarks.race.cell import Cell, Result, answer
from benchmarks.suite.pretrained_peers import DINOV2, as_input, batches, precision, start

_SIDES = range(112, 225, 14)
_BATCH, _GPU_BATCH = 16, 256
_FITTING_S = 8.0
_SLACK = 1.1  # the time rises a little faster than the pixels
_PENALTY = 30.0  # on standardised features


def train_and_test(cell: Cell) -> Result:
    data, train, device = start(cell)
    model, size = Dinov2Model.from_pretrained(DINOV2).to(device).eval(), _GPU_BATCH if cell.gpu else _BATCH
    until = cell.deadline - _FITTING_S

    def embed(indices: np.ndarray, side: int) -> np.ndarray:
        with torch.inference_mode(), precision(device):
            tokens = model(as_input(data, indices, side, device)).last_hidden_state.float()
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1).cpu().numpy()

    for _ in range(2):  # the first call sets kernels up
        began = time.time()
        embed(train[:size], _SIDES[0])
    pixel_s = _SLACK * (time.time() - began) / size / _SIDES[0] ** 2
    images = len(train) + len(data.test)
    side = max(
        (side for side in _SIDES if time.time() + images * pixel_s * side**2 < until), default=_SIDES[0]
    )

    test, found = np.concatenate([embed(part, side) for part in batches(data.test, size)]), []
    for part in batches(train, size):
        found.append(embed(part, side))
        if time.time() > until:
            break
    features = np.concatenate(found)
    head = make_pipeline(StandardScaler(), LogisticRegression(alpha=_PENALTY, max_iter=200))
    head.fit(features, data.labels[train[: len(features)]])
    return {
        "trials": 0,
        "test_accuracy": head.score(test, data.labels[data.test]),
        "params": model.num_parameters(),
        "epochs": len(features) / len(train),
        "architecture": f"{DINOV2}, frozen, at {side} pixels",
    }


if __name__ == "__main__":
    answer(train_and_test)
