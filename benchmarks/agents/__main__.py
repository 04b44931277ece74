"""Prints the agents' speed and search quality: python -m benchmarks.agents"""

import time
from itertools import cycle, islice
from random import Random
from statistics import mean

from benchmarks.agents.rewards import accuracy, make, search
from hpcnas.spaces import Limits
from hpcnas.strategies import Evaluation

AGENTS = ("q-lstm", "q-mlp", "q-linear")
SEEDS = range(3)


def timed(function, *arguments):
    began = time.process_time()
    return function(*arguments), time.process_time() - began


def speed(name):
    random = Random(0)
    log = search(make("random", seed=1), lambda _: random.random(), 1000)
    agent = make(name)
    _, replay_s = timed(agent.tell, list(islice(cycle(log), 100_000)))
    agent.ask(1)
    found, ask_s = timed(agent.ask, 1020)
    batches = [[Evaluation(each, random.random()) for each in found[start::30]] for start in range(30)]
    tell_s = mean(timed(agent.tell, batch)[1] for batch in batches)
    return f"{1e3 * ask_s / len(found):.1f} ms | {1e3 * tell_s:.0f} ms | {replay_s:.1f} s"


def quality(name, layers, **options):
    """The mean and the best true reward of 100 online networks, after 300 random ones of 8 layers."""
    means, bests = [], []
    for seed in SEEDS:

        def noisy(architecture, random=Random(seed)):  # noqa: B008
            return accuracy(architecture) + random.gauss(0, 0.01)

        agent = make(name, seed=seed, limits=Limits(layers=layers), **options)
        agent.tell(search(make("random", seed=100 + seed), noisy, 300))
        rewards = [accuracy(each.architecture) for each in search(agent, noisy, 100)]
        means.append(mean(rewards))
        bests.append(max(rewards))
    return f"{mean(means):.2f} / {mean(bests):.2f}"


if __name__ == "__main__":
    for name in AGENTS:
        print(f"| `{name}` | {speed(name)} |", flush=True)
    for name, options in [("q-lstm", {"update": "paper"}), *((name, {}) for name in (*AGENTS, "random"))]:
        cells = " | ".join(quality(name, layers, **options) for layers in (7, 10))
        print(f"| `{name}` {options or ''} | {cells} |", flush=True)
