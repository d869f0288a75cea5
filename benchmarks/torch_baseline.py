"""Algorithm 1 of the DL Advocate paper in PyTorch, with SciPy's `linprog`.

python benchmarks/torch_baseline.py    # seconds per iteration, as JSON
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence

import numpy as np
import scipy.optimize
import torch
from harness import ALLOCATOR
from torch import Tensor, nn

# Minimise the signal's efficiency, with one control within 3% and the controls' ratio within 1%.
COST = np.array([1.0, 0.0, 0.0])
ROWS = np.array([[0, 1, 0], [0, -1, 0], [0, -1.01, 1], [0, 0.99, -1]])
BOUNDS = np.array([1.03, -0.97, 0.0, 0.0])

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def toy_channels(events: int, seed: int = 0) -> list[np.ndarray]:
    """Three channels in two features, far enough apart that a classifier meets the penalty."""
    rng = np.random.default_rng(seed)
    centres = [(-0.8, 0.0), (0.2, 0.5), (0.6, -0.4)]
    return [rng.normal(centre, 0.4, (events, 2)).astype(np.float32) for centre in centres]


def make_network(features: int = 2, channels: int = 3) -> nn.Sequential:
    return nn.Sequential(
        *(nn.Linear(features, 20), nn.Softplus()),
        *(nn.Linear(20, 20), nn.Softplus()),
        *(nn.Linear(20, 20), nn.Softplus()),
        nn.Linear(20, channels),
    )


def class_scores(network: nn.Module, events: Tensor) -> Tensor:
    """h(x), as (outputs, events): over a last axis of three, PyTorch's softmax is far slower."""
    return network(events).T.softmax(dim=0)


def loss(
    network: nn.Module, channels: Sequence[Tensor], penalty: float | None, step: float = 0.003
) -> Tensor:
    """Lines 5 to 21: the loss whose gradient, with α held fixed, is the algorithm's ∂ℓ.

    `penalty` is p and `step` is ξ. Line 19 is given the (·)₊ of Eq. 17.
    """
    if penalty is not None:
        channels = [events.detach().requires_grad_() for events in channels]
    scores = [class_scores(network, events) for events in channels]
    h_matrix = torch.stack([h.mean(dim=1) for h in scores])
    fixed = h_matrix.detach().double().cpu().numpy()
    solution = scipy.optimize.linprog(COST @ fixed, A_ub=ROWS @ fixed, b_ub=BOUNDS)
    if not solution.success:
        raise RuntimeError(f"linprog failed: {solution.message}")
    total = h_matrix[0] @ h_matrix.new_tensor(solution.x) - h_matrix.slogdet().logabsdet
    if penalty is None:
        return total
    terms = sum(h.numel() for h in scores)
    for events, h in zip(channels, scores, strict=True):
        for output in range(len(h)):
            (ascent,) = torch.autograd.grad(h[output].sum(), events, retain_graph=True)
            above = class_scores(network, events.detach() + step * ascent)[output]
            below = class_scores(network, events.detach() - step * ascent)[output]
            slope = (above - below) / (2 * step * ascent.norm(dim=1).clamp_min(1e-12))
            total = total + (slope / penalty - 1).relu().square().sum() / terms
    return total


def time_iterations(events: int, iterations: int, penalty: float | None) -> float:
    """The median seconds of one iteration in this process, after one that is not counted."""
    torch.manual_seed(0)
    network = make_network().to(DEVICE)
    optimiser = torch.optim.Adam(network.parameters(), lr=1e-4)
    channels = [torch.from_numpy(features).to(DEVICE) for features in toy_channels(events)]
    seconds = []
    for _ in range(iterations + 1):
        start = time.perf_counter()
        optimiser.zero_grad()
        loss(network, channels, penalty).backward()
        optimiser.step()
        next(network.parameters())[0, 0].item()  # Waits for a GPU.
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def seconds_per_iteration(events: int = 100_000, iterations: int = 10) -> dict[str, float]:
    """Seconds "with_penalty" and "without_penalty", for three channels of `events` each.

    They are taken in a new process, since the allocator reads its settings at start-up.
    """
    command = [sys.executable, __file__, f"--events={events}", f"--iterations={iterations}"]
    output = subprocess.check_output(command, env=os.environ | ALLOCATOR)
    return json.loads(output)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time Algorithm 1 in PyTorch.")
    parser.add_argument("--events", type=int, default=100_000, help="in each of three channels")
    parser.add_argument("--iterations", type=int, default=10)
    options = parser.parse_args()
    if ALLOCATOR.items() <= os.environ.items():
        seconds = {
            name: time_iterations(options.events, options.iterations, penalty)
            for name, penalty in [("with_penalty", 0.5), ("without_penalty", None)]
        }
    else:
        seconds = seconds_per_iteration(options.events, options.iterations)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
