"""The training loop: validation, early stopping and progress."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from ..arrays import Array, batches
from ..errors import UsageError
from ..nn.calibrated import Calibrated
from ..nn.heads import Head
from ..nn.prepared import on
from .objective import Objective
from .optimising import Optimiser
from .schedule import Schedule
from .stepping import Stepper

_EVALUATION_BATCH = 1024
# A rise in the validation loss is taken for noise up to this many examples' worth.
# Otherwise a small validation set would often pick an early epoch by chance.
_NOISE, _WIDEST_MARGIN = 4, 0.1


class Epoch(NamedTuple):
    loss: float
    valid_loss: float | None
    # Whether the model ended with this epoch's weights.
    kept: bool = False


class Member(NamedTuple):
    """One network, the examples that it learns from, and those it is judged on."""

    network: nn.Module
    training: Array
    held_out: Array


class _Best(NamedTuple):
    epoch: int
    # The lowest validation loss so far, which this epoch's is near.
    loss: float
    weights: list[Tensor]
    factors: dict[Head, float]


def train(
    model: nn.Module,
    members: Sequence[Member],
    objective: Objective,
    validation: Objective,
    schedule: Schedule,
    rng: np.random.Generator,
    progress: bool,
) -> list[Epoch]:
    """Train, and leave the model with the weights that validated best."""
    model.zero_grad()
    optimiser = Optimiser(model, schedule)
    history: list[Epoch] = []
    best, last_low = _Best(0, math.inf, [], {}), 0
    held = np.unique(np.concatenate([each.held_out for each in members]))
    margin = 1 + min(_NOISE / max(len(held), 1), _WIDEST_MARGIN)
    total = schedule.epochs * schedule.steps
    bar = tqdm(total=total, unit="batch", disable=None if progress else True)
    with bar, _fitting(model.train()):
        steppers = [Stepper(each.network, objective) for each in members]
        for stepper, member in zip(steppers, members, strict=True):
            stepper.record(member.training, schedule.steps)
        for epoch in range(schedule.epochs):
            model.train()
            losses = []
            for parts in _minibatches(members, schedule.steps, rng):
                losses += [step(own) for step, own in zip(steppers, parts, strict=True)]
                optimiser.step()
                bar.update()

            model.eval()
            mean_loss = float(torch.stack(losses).mean())
            if not math.isfinite(mean_loss):
                raise UsageError(
                    f"the loss became {mean_loss} in epoch {epoch + 1}; "
                    "try a lower learning rate"
                )
            weights = optimiser.average()
            with optimiser.trying(weights), torch.no_grad():
                valid_loss, factors = _validate(members, validation)
            history.append(Epoch(mean_loss, valid_loss))
            if progress:
                _report(bar, history, schedule.epochs)
            if valid_loss is None or valid_loss < best.loss * margin or not epoch:
                lowest = min(best.loss, valid_loss or 0.0)
                best = _Best(epoch, lowest, weights, factors)
            if valid_loss is None or valid_loss <= best.loss:
                last_low = epoch
            is_stuck = epoch - last_low >= schedule.longest_plateau
            if is_stuck or epoch - best.epoch >= schedule.patience:
                break

    optimiser.restore(best.weights)
    for head, factor in best.factors.items():
        head.temper(factor)
    history[best.epoch] = history[best.epoch]._replace(kept=True)
    return history


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Draw from this seed, and leave the caller's random numbers as they were."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for each in gpus:
            torch.cuda.default_generators[each.index].manual_seed(seed)
        yield


@contextmanager
def _fitting(model: nn.Module) -> Iterator[None]:
    modules = [each for each in model.modules() if isinstance(each, Calibrated)]
    for module in modules:
        module.is_fitting = True
    try:
        yield
    finally:
        for module in modules:
            module.is_fitting = False


def _minibatches(
    members: Sequence[Member], steps: int, rng: np.random.Generator
) -> Iterator[tuple[Array, ...]]:
    """For each step of an epoch, each member's examples."""
    parts = [np.array_split(rng.permutation(m.training), steps) for m in members]
    return zip(*parts, strict=True)


def _validate(
    members: Sequence[Member], objective: Objective
) -> tuple[float | None, dict[Head, float]]:
    """Judge each example by the members that did not learn from it."""
    held = np.concatenate([each.held_out for each in members])
    records, places, votes = np.unique(held, return_inverse=True, return_counts=True)
    if not len(records):
        return None, {}
    embeddings = torch.cat(
        [
            objective.prepared.embed([member.network], part)
            for member in members
            for part in batches(member.held_out, _EVALUATION_BATCH)
        ]
    )
    device = embeddings.device
    sums = embeddings.new_zeros(len(records), embeddings.shape[1])
    sums.index_add_(0, on(device, places), embeddings)
    return objective.tempered_loss(sums / on(device, votes)[:, None], records)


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
