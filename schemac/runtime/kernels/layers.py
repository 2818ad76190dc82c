"""For the tools: layers for a few examples, and the parts of a training step.

Loops go over slices of rows, which lets the compiler vectorise them. A tuple of weights
has one for each member of an ensemble, whose values lie side by side in a row.
"""

import math
from typing import Any

import numpy as np

from .base import Array, Arrays, F, at, inlined, kernel

# Of Adam's mean of squared gradients, at each step.
LOG_DECAY = math.log(0.999)
# What `pool` makes.
POOLINGS = ["mean", "max", "soft_sum"]
# For `add_rows`.
IN_ORDER, ONES = np.zeros(0, np.int64), np.zeros(0, np.float32)


def summing(function: F) -> F:
    """A kernel that may add floats in any order, which lets a sum be vectorised."""
    return kernel(function, fastmath={"reassoc", "contract"})


@kernel
def add_rows(
    tables: Arrays, targets: Array, sources: Array, factors: Array, out: Array
) -> None:
    """`out[targets[i]] += table[sources[i]] * factors[i]`.

    With one side's indices empty, its rows are in order. No factors means ones.
    """
    for member in range(len(tables)):
        table = tables[member]
        for i in range(max(len(targets), len(sources))):
            row = out[at(targets[i] if len(targets) else i)]
            source = table[at(sources[i] if len(sources) else i)]
            factor = factors[i] if len(factors) else np.float32(1)
            for j in range(len(source)):
                row[at(member * len(source) + j)] += source[j] * factor


@kernel
def draw(rates: Array, rows: Array, seed: int, out: Array) -> None:
    """For each of `rows`, one over its rate with that chance, and otherwise 0."""
    for i in range(len(rows)):
        # The high bits of Knuth's linear congruential generator.
        seed = seed * 6364136223846793005 + 1442695040888963407
        rate, chance = rates[at(rows[i])], (seed >> 40 & 0xFFFFFF) / 0x1000000
        out[i] = np.float32(chance < rate) / rate


@kernel
def thin(offsets: Array, rows: Array, shares: Array, out: Arrays) -> int:
    """List the owner, row and share of each item whose share is not 0; count them."""
    (owners, sources, factors), count = out, 0
    for owner in range(len(offsets) - 1):
        for i in range(offsets[owner], offsets[owner + 1]):
            place, share = at(count), shares[at(i)]
            owners[place], sources[place], factors[place] = owner, rows[at(i)], share
            count += share != 0
    return count


@kernel
def add_product(weights: Arrays, features: Array, out: Array) -> None:
    """`out += features @ weight`, for matrices too small to be worth a library call.

    Features that are only as wide as one member needs are those of all.
    """
    for member in range(len(weights)):
        weight = weights[member]
        width, dim = weight.shape
        first = member * width if features.shape[1] > width else 0
        for i in range(len(out)):
            target, row = out[i, member * dim :], features[i, first:]
            for k in range(0, width - 3, 4):
                a, b, c, d = weight[k], weight[k + 1], weight[k + 2], weight[k + 3]
                w, x, y, z = row[k], row[k + 1], row[k + 2], row[k + 3]
                for j in range(dim):
                    target[j] += w * a[j] + x * b[j] + y * c[j] + z * d[j]
            for k in range(width - width % 4, width):
                a, w = weight[k], row[k]
                for j in range(dim):
                    target[j] += w * a[j]


@summing
def linear(weights: Arrays, features: Array, out: Array) -> None:
    """`out = features @ weight.T`, likewise."""
    for member in range(len(weights)):
        weight = weights[member]
        dim, width = weight.shape
        for i in range(len(out)):
            row = features[i, member * width :]
            for j in range(dim):
                column, total = weight[j], np.float32(0)
                for k in range(width):
                    total += row[k] * column[k]
                out[i, member * dim + j] = total


@kernel
def activate(biases: Arrays, leak: float, total: Array) -> None:
    """Add the bias, and apply the leaky rectifier."""
    for member in range(len(biases)):
        bias = biases[member]
        for i in range(len(total)):
            row = total[i, member * len(bias) :]
            for j in range(len(bias)):
                value = row[j] + bias[j]
                row[j] = value if value > 0 else value * np.float32(leak)


@inlined
def soft(ratio: float) -> Any:
    """What the soft sum is, as a multiple of the mean."""
    return np.float32(ratio if ratio < 2 else 2 + math.log(ratio - 1))


@kernel
def pool(out: Array, items: Array, offsets: Array, usual: float, sizes: Array) -> None:
    """Fill each zeroed row with its items' mean, maximum and soft sum, and `sizes`."""
    dim = items.shape[1]
    for row in range(len(out)):
        start, end = offsets[row], offsets[row + 1]
        mean, top, scaled = out[row, :dim], out[row, dim:], out[row, 2 * dim :]
        for j in range(sizes.shape[1]):
            out[row, 3 * dim + j] = sizes[row, j]
        for i in range(start, end):
            item = items[i]
            for j in range(dim):
                mean[j] += item[j]
                top[j] = item[j] if i == start or item[j] > top[j] else top[j]
        scale, share = soft((end - start) / usual), np.float32(1 / max(end - start, 1))
        for j in range(dim):
            mean[j] *= share
            scaled[j] = mean[j] * scale


@kernel
def unpool(
    out: Array, items: Array, offsets: Array, usual: float, pooled: Array, grads: Arrays
) -> None:
    """The items' gradient, from that of `pool`'s rows and another of their means.

    The last of `grads` is room for two rows. Equal maxima share their gradient.
    """
    (of_rows, of_means, room), dim, one = grads, items.shape[1], np.float32(1)
    of_all, of_top = room[0], room[1]
    for row in range(len(pooled)):
        start, end = offsets[row], offsets[row + 1]
        scale, share = soft((end - start) / usual), np.float32(1 / max(end - start, 1))
        top, first, mean = pooled[row, dim:], of_means[row], of_rows[row]
        highest, scaled = of_rows[row, dim:], of_rows[row, 2 * dim :]
        for j in range(dim):
            of_all[j] = (first[j] + mean[j] + scaled[j] * scale) * share
        for j in range(dim):
            of_top[j] = 0
        for i in range(start, end):
            item = items[i]
            for j in range(dim):
                of_top[j] += one * (item[j] == top[j])
        for j in range(dim):
            of_top[j] = highest[j] / max(of_top[j], one)
        for i in range(start, end):
            item, target = items[i], out[i]
            for j in range(dim):
                target[j] = of_all[j] + of_top[j] * (item[j] == top[j])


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
