"""A plain PyTorch epoch, and the timing of epochs in both libraries."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from diffadvocate.ml.training.fitting import FitSettings

Clock = Callable[[], float]


def mlp(inputs: int, widths: Sequence[int], activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    layers = []
    for before, after in zip((inputs, *widths), widths, strict=False):
        layers += [nn.Linear(before, after), activation()]
    return nn.Sequential(*layers[:-1])


def cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    return nn.functional.binary_cross_entropy_with_logits(logits, labels, weights)


def disco(x: Tensor, y: Tensor, weights: Tensor) -> Tensor:
    """The usual weighted dCor², from two doubly centred matrices of distances."""
    shares = weights / weights.sum()

    def centred(values: Tensor) -> Tensor:
        distances = (values[:, None] - values).abs()
        means = distances @ shares
        return distances - (means[:, None] - means @ shares) - means

    def mean(matrix: Tensor) -> Tensor:
        return shares @ (matrix @ shares)

    a, b = centred(x), centred(y)
    return mean(a * b) / (mean(a * a) * mean(b * b)).sqrt()


def torch_epoch_seconds(
    loss: Callable[..., Tensor],
    parameters: Iterable[Tensor],
    arrays: Sequence[np.ndarray],
    batch_size: int,
    epochs: int = 5,
    clock: Clock = time.perf_counter,
) -> float:
    """The median time of an epoch of `loss(*batch)`, after a first one that is not counted.

    The tensors are shuffled once an epoch and sliced, which is much faster than a DataLoader,
    and Adam is the fused one. The last, partial batch is dropped, as in `fit`.
    """
    tensors = [torch.as_tensor(array, dtype=torch.float32) for array in arrays]
    optimiser = torch.optim.Adam(parameters, 3e-3, fused=True)
    used = len(tensors[0]) // batch_size * batch_size
    ticks = []
    for _ in range(epochs + 1):
        order = torch.randperm(len(tensors[0]))[:used]
        for batch in zip(*(tensor[order].split(batch_size) for tensor in tensors), strict=True):
            optimiser.zero_grad()
            loss(*batch).backward()
            optimiser.step()
        ticks.append(clock())
    return statistics.median(np.diff(ticks))


def our_epoch_seconds(
    train: Callable[[FitSettings], object],
    batch_size: int,
    epochs: int = 5,
    validation: float = 0.0,
    clock: Clock = time.perf_counter,
) -> float:
    """The same for a public call, `train(settings)`, whose first epoch compiles.

    If the call trains several networks in turn, it is the sum of their epochs.
    """
    ticks: dict[str, list[float]] = {}
    settings = FitSettings(
        epochs=epochs + 1,
        batch_size=batch_size,
        validation=validation,
        patience=None,
        progress=lambda label, done, total: ticks.setdefault(label, []).append(clock()),
    )
    train(settings)
    return sum(statistics.median(np.diff(each)) for each in ticks.values())
