"""The network's irregular steps, forward and backward, on float32 matrices.

Loops go over slices of rows, which lets the compiler vectorise them.
"""

import math

import numpy as np

from .decorators import kernel, summing
from .wire import Array

# Of Adam's mean of squared gradients, at each step.
LOG_DECAY = math.log(0.999)
# Far from zero, so that evidence of either sign adds up through many layers.
LEAK = 0.3


@kernel
def add_rows(
    out: Array, targets: Array, table: Array, sources: Array, factors: Array
) -> None:
    """`out[targets[i]] += table[sources[i]] * factors[i]`.

    With one side's indices empty, its rows are in order. No factors means ones.
    """
    for i in range(max(len(targets), len(sources))):
        target = out[targets[i] if len(targets) else i]
        source = table[sources[i] if len(sources) else i]
        factor = factors[i] if len(factors) else np.float32(1)
        for j in range(len(target)):
            target[j] += source[j] * factor


@kernel
def thin(draws: Array, rates: Array, rows: Array) -> None:
    """Turn uniform draws into factors: one over the row's rate if below it, else 0."""
    for i in range(len(draws)):
        rate = rates[rows[i]]
        draws[i] = (draws[i] < rate) / rate


@kernel
def add_product(out: Array, features: Array, weight: Array) -> None:
    """`out += features @ weight`, for matrices too small to be worth a library call."""
    width = len(weight)
    for i in range(len(out)):
        target, row = out[i], features[i]
        for k in range(0, width - 3, 4):
            a, b, c, d = weight[k], weight[k + 1], weight[k + 2], weight[k + 3]
            w, x, y, z = row[k], row[k + 1], row[k + 2], row[k + 3]
            for j in range(len(target)):
                target[j] += w * a[j] + x * b[j] + y * c[j] + z * d[j]
        for k in range(width - width % 4, width):
            a, w = weight[k], row[k]
            for j in range(len(target)):
                target[j] += w * a[j]


@summing
def linear(out: Array, features: Array, weight: Array) -> None:
    """`out = features @ weight.T`, likewise."""
    for i in range(len(out)):
        row = features[i]
        for j in range(len(weight)):
            column, total = weight[j], np.float32(0)
            for k in range(len(row)):
                total += row[k] * column[k]
            out[i, j] = total


@kernel
def activate(total: Array, bias: Array) -> None:
    """Add the bias, and apply the leaky rectifier."""
    for i in range(len(total)):
        row = total[i]
        for j in range(len(row)):
            value = row[j] + bias[j]
            row[j] = value if value > 0 else value * np.float32(LEAK)


@kernel
def activate_backward(total: Array, bias: Array, grad: Array, out: Array) -> None:
    """The gradients of `total` and of `bias`, which starts as zeros."""
    for i in range(len(total)):
        target, source, result = total[i], grad[i], out[i]
        for j in range(len(target)):
            slope = np.float32(1) if result[j] > 0 else np.float32(LEAK)
            target[j] = source[j] * slope
        for j in range(len(target)):
            bias[j] += target[j]


@kernel
def pool(
    out: Array,
    around: Array,
    winners: Array,
    factors: Array,
    items: Array,
    offsets: Array,
    usual: float,
    sizes: Array,
    bypass: Array,
) -> None:
    """Fill each row of `out` with its items' mean, maximum and soft sum, and `sizes`.

    `around` gets the mean times `bypass`. For the way back, `winners` gets the item
    that each maximum came from, and `factors` the reciprocal count and the soft count.
    """
    dim = items.shape[1]
    for row in range(len(out)):
        start, end, passed = offsets[row], offsets[row + 1], around[row]
        mean, top, scaled = out[row, :dim], out[row, dim:], out[row, 2 * dim :]
        for j in range(sizes.shape[1]):
            out[row, 3 * dim + j] = sizes[row, j]
        if start == end:
            for j in range(dim):
                mean[j] = top[j] = scaled[j] = passed[j] = 0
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
        for j in range(dim):
            passed[j] = mean[j] * bypass[j]


@kernel
def pool_backward(
    items: Array,
    gains: Array,
    grad: Array,
    around: Array,
    pooled: Array,
    winners: Array,
    factors: Array,
    offsets: Array,
    bypass: Array,
) -> None:
    """The gradients of the items, and added to `gains`, that of `bypass`."""
    dim = items.shape[1]
    for row in range(len(grad)):
        start, end, passed = offsets[row], offsets[row + 1], around[row]
        if start == end:
            continue
        mean, top, scaled = grad[row, :dim], grad[row, dim:], grad[row, 2 * dim :]
        first, share, scale = items[start], factors[row, 0], factors[row, 1]
        for j in range(dim):
            gains[j] += passed[j] * pooled[row, j]
        for j in range(dim):
            first[j] = (mean[j] + passed[j] * bypass[j] + scaled[j] * scale) * share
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
