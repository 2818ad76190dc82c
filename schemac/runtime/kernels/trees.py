"""Aggregating each example's rows, and running decision trees on the results."""

import math

from .base import Array, kernel

# The columns of a table of values that come before its measures.
CONTEXT, AGE, RANK = 0, 1, 2
# In place of a key, which is always a whole number.
NO_KEY = 0.5
STATISTICS = "count", "sum", "mean", "deviation", "min", "max", "newest"


@kernel
def rank(values: Array, offsets: Array) -> None:
    """Write each RANK, in rows that are sorted by example, context and age."""
    for i in range(len(offsets) - 1):
        place, context, age = 0.0, math.nan, math.nan
        for row in values[offsets[i] : offsets[i + 1]]:
            # Rows of one age share a rank, as their order means nothing.
            place = place + (row[AGE] != age) if row[CONTEXT] == context else 0.0
            context, age, row[RANK] = row[CONTEXT], row[AGE], place + 0 * row[AGE]


@kernel
def aggregate(offsets: Array, values: Array, queries: Array, out: Array) -> None:
    """Fill (examples, queries, STATISTICS), which starts as NaN.

    A query takes the rows of a context whose column `where` is within bounds. It reads
    a column of those, or whether that equals a key.
    """
    for i in range(len(out)):
        for j in range(len(queries)):
            context, where, low, high, column, key = queries[j]
            count = total = squares = ties = newest = first = 0.0
            least, most, age = math.inf, -math.inf, math.inf
            for row in range(offsets[i], offsets[i + 1]):
                value, is_own = (
                    values[row, int(column)],
                    values[row, CONTEXT] == context,
                )
                is_within = low <= values[row, int(where)] <= high
                if not (is_own and is_within) or math.isnan(value):
                    continue
                value = value if key == NO_KEY else 1.0 * (value == key)
                first = first if count else value
                count, total = count + 1, total + value
                squares += (value - first) ** 2
                least, most = min(least, value), max(most, value)
                if values[row, AGE] < age:
                    age, ties, newest = values[row, AGE], 0.0, 0.0
                if values[row, AGE] == age:
                    ties, newest = ties + 1, newest + value
            # Amounts that cancel leave a remainder that depends on their order.
            total = total if abs(total) > 1e-13 * count * (most - least) else 0.0
            own, mean = out[i, j], total / count
            own[0], own[1], own[2], own[6] = count, total, mean, newest / ties
            if count:
                own[3] = math.sqrt(max(squares / count - (mean - first) ** 2, 0.0))
                own[4], own[5] = least, most


@kernel
def descend(roots: Array, nodes: Array, cuts: Array, inputs: Array, out: Array) -> None:
    """Add each tree's leaf to its output. A leaf has no input; its cut is its value."""
    for tree in range(len(roots)):
        for i in range(len(inputs)):
            node = roots[tree, 0]
            # A node has its input, then its children: for low, high and absent values.
            while nodes[node, 0] >= 0:
                value = inputs[i, nodes[node, 0]]
                node = nodes[node, 3 if math.isnan(value) else 1 + (value > cuts[node])]
            out[i, roots[tree, 1]] += cuts[node]
