"""The network's irregular steps, forward and backward, on float32 matrices.

Loops go over slices of rows, which lets the compiler vectorise them.
"""

import math

import numpy as np

from .decorators import kernel
from .wire import Array

# Of Adam's mean of squared gradients, at each step.
LOG_DECAY = math.log(0.999)


@kernel
def add_rows(out: Array, table: Array, rows: Array, factors: Array) -> None:
    """`out[i] += table[rows[i]] * factors[i]`; no factors means ones."""
    for i in range(len(rows)):
        target, source = out[i], table[rows[i]]
        factor = factors[i] if len(factors) else np.float32(1)
        for j in range(len(target)):
            target[j] += source[j] * factor


@kernel
def add_rows_backward(table: Array, grad: Array, rows: Array, factors: Array) -> None:
    for i in range(len(rows)):
        target, source = table[rows[i]], grad[i]
        factor = factors[i] if len(factors) else np.float32(1)
        for j in range(len(target)):
            target[j] += source[j] * factor


@kernel
def sum_runs(
    out: Array, table: Array, rows: Array, offsets: Array, factors: Array
) -> None:
    """Add to each row of `out` its run of the table's rows, times their factors."""
    for run in range(len(out)):
        target = out[run]
        for i in range(offsets[run], offsets[run + 1]):
            source, factor = table[rows[i]], factors[i]
            for j in range(len(target)):
                target[j] += source[j] * factor


@kernel
def sum_runs_backward(
    table: Array, grad: Array, rows: Array, offsets: Array, factors: Array
) -> None:
    for run in range(len(grad)):
        source = grad[run]
        for i in range(offsets[run], offsets[run + 1]):
            target, factor = table[rows[i]], factors[i]
            for j in range(len(target)):
                target[j] += source[j] * factor


@kernel
def summarise(
    out: Array,
    winners: Array,
    factors: Array,
    items: Array,
    offsets: Array,
    usual: float,
    sizes: Array,
) -> None:
    """Fill each row of `out` with its items' mean, maximum and soft sum, and `sizes`.

    For the way back, `winners` gets the item that each maximum came from, and
    `factors` each row's reciprocal count and soft count.
    """
    dim = items.shape[1]
    for row in range(len(out)):
        start, end = offsets[row], offsets[row + 1]
        mean, top, scaled = out[row, :dim], out[row, dim:], out[row, 2 * dim :]
        for j in range(sizes.shape[1]):
            out[row, 3 * dim + j] = sizes[row, j]
        if start == end:
            for j in range(3 * dim):
                out[row, j] = 0
            continue
        item, winner = items[start], winners[row]
        for j in range(dim):
            mean[j] = top[j] = item[j]
            winner[j] = 0
        for i in range(start + 1, end):
            item, place = items[i], np.int32(i - start)
            for j in range(dim):
                mean[j] += item[j]
            for j in range(dim):
                is_higher = item[j] > top[j]
                winner[j] = place if is_higher else winner[j]
                top[j] = item[j] if is_higher else top[j]
        ratio = (end - start) / usual
        factors[row, 0] = 1 / (end - start)
        factors[row, 1] = ratio if ratio < 2 else 2 + math.log(ratio - 1)
        share, scale = factors[row, 0], factors[row, 1]
        for j in range(dim):
            mean[j] *= share
            scaled[j] = mean[j] * scale


@kernel
def summarise_backward(
    items: Array, grad: Array, winners: Array, factors: Array, offsets: Array
) -> None:
    dim = items.shape[1]
    for row in range(len(grad)):
        start, end = offsets[row], offsets[row + 1]
        if start == end:
            continue
        mean, top, scaled = grad[row, :dim], grad[row, dim:], grad[row, 2 * dim :]
        first, share, scale = items[start], factors[row, 0], factors[row, 1]
        for j in range(dim):
            first[j] = (mean[j] + scaled[j] * scale) * share
        for i in range(start + 1, end):
            item = items[i]
            for j in range(dim):
                item[j] = first[j]
        for j in range(dim):
            items[start + winners[row, j], j] += top[j]


@kernel
def update_rows(
    table: Array,
    squares: Array,
    last_steps: Array,
    rows: Array,
    grad: Array,
    rate: float,
    step: int,
) -> None:
    """Move some distinct rows by their gradients over the root mean square of those.

    The mean is over all steps, with zeros for those since a row's `last_steps`.
    """
    size = np.float32(rate * math.sqrt(1 - math.exp(LOG_DECAY * step)))
    share, tiny = np.float32(1 - math.exp(LOG_DECAY)), np.float32(1e-9)
    for i in range(len(rows)):
        row = rows[i]
        decay = np.float32(math.exp(LOG_DECAY * (step - last_steps[row])))
        last_steps[row] = step
        target, square, source = table[row], squares[row], grad[i]
        for j in range(len(target)):
            mean = decay * square[j] + share * source[j] * source[j]
            square[j] = mean
            target[j] -= size * source[j] / (np.sqrt(mean) + tiny)
