"""The training loop: validation, early stopping and a progress bar."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from .arrays import Array
from .errors import UsageError

_EVALUATION_BATCH = 1024


class Epoch(NamedTuple):
    loss: float
    valid_loss: float | None
    # Whether the model ended with this epoch's weights.
    kept: bool = False


@dataclass(frozen=True)
class Objective:
    """Some labelled examples, and the mean loss on any of them."""

    records: Array
    loss: Callable[[Array], Tensor]

    def mean_loss(self) -> float:
        with torch.no_grad():
            parts = batches(self.records, _EVALUATION_BATCH)
            total = sum(float(self.loss(part)) * len(part) for part in parts)
        return total / len(self.records)


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int
    learning_rate: float
    # Epochs without a better validation loss before training stops.
    patience: int

    @classmethod
    def choose(
        cls, size: int, epochs: int | None, batch_size: int | None, rate: float | None
    ) -> Schedule:
        given = {"epochs": epochs, "batch_size": batch_size, "learning_rate": rate}
        for name, value in given.items():
            if value is not None and not 0 < value < math.inf:
                raise UsageError(f"{name} must be above zero")
        batch_size = batch_size or (32 if size < 1000 else 64 if size < 10_000 else 128)
        steps = math.ceil(size / batch_size)
        epochs = epochs or max(
            math.ceil(600 / steps), min(10, math.ceil(20_000 / steps))
        )
        return cls(epochs, batch_size, rate or 5e-3, max(3, math.ceil(250 / steps)))


def batches(records: Array, size: int) -> Sequence[Array]:
    """Parts of at most `size` records, as even as they can be."""
    return np.array_split(records, max(math.ceil(len(records) / size), 1))


def train(
    model: nn.Module,
    examples: Objective,
    valid: Objective | None,
    schedule: Schedule,
    rng: np.random.Generator,
    progress: bool,
) -> list[Epoch]:
    """Train, and leave the model with the weights that validated best."""
    parameters = [each for each in model.parameters() if each.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [each for each in parameters if each.ndim > 1]},
        {"params": [each for each in parameters if each.ndim < 2], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, weight_decay=0.05, fused=True)
    total = schedule.epochs * len(batches(examples.records, schedule.batch_size))
    history: list[Epoch] = []
    best, best_loss, best_weights = -1, math.inf, None
    step = 0
    with tqdm(total=total, unit="batch", disable=None if progress else True) as bar:
        for epoch in range(schedule.epochs):
            model.train()
            losses = []
            for part in batches(rng.permutation(examples.records), schedule.batch_size):
                for group in optimizer.param_groups:
                    group["lr"] = schedule.learning_rate * _rate_factor(step, total)
                loss = examples.loss(part)
                optimizer.zero_grad()
                torch.autograd.backward(loss)
                optimizer.step()
                losses.append(loss.detach())
                step += 1
                bar.update()

            model.eval()
            mean_loss = float(torch.stack(losses).mean())
            if not math.isfinite(mean_loss):
                raise UsageError(
                    f"the loss became {mean_loss} in epoch {epoch + 1}; "
                    "try a lower learning rate"
                )
            valid_loss = valid.mean_loss() if valid else None
            history.append(Epoch(mean_loss, valid_loss))
            if progress:
                _report(bar, history, schedule.epochs)
            if valid_loss is None or valid_loss < best_loss:
                best, best_loss = epoch, math.inf if valid_loss is None else valid_loss
                best_weights = [each.detach().clone() for each in parameters]
            elif epoch - best >= schedule.patience:
                break

    with torch.no_grad():
        for parameter, weights in zip(
            parameters, best_weights or parameters, strict=True
        ):
            parameter.copy_(weights)
    optimizer.zero_grad()
    history[best] = history[best]._replace(kept=True)
    return history


def _rate_factor(step: int, total: int) -> float:
    """A linear warm-up over a tenth of the steps, then half a cosine."""
    warm = max(total // 10, 1)
    if step < warm:
        return (step + 1) / warm
    return (1 + math.cos(math.pi * (step - warm) / (total - warm))) / 2


def _report(bar: tqdm[Any], history: list[Epoch], epochs: int) -> None:
    last = history[-1]
    text = f"epoch {len(history)}/{epochs}, loss {last.loss:.4f}"
    if last.valid_loss is not None:
        text += f", validation loss {last.valid_loss:.4f}"
    if not bar.disable:
        bar.set_description_str(text)
    elif len(history) % math.ceil(epochs / 10) == 0:
        # Without a terminal, a few plain lines suit a log better than a bar.
        print(text, file=sys.stderr)
