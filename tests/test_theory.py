"""What mean pooling alone can tell apart, and how far a learned sum carries."""

import statistics

import pytest

from benchmarks import digits

from .conftest import array, record
from .learning import scores


def test_bags_with_equal_means_are_told_apart_by_their_spread(build):
    package = build.avro(record(xs=array("double"), y="boolean"), "--target=y")

    def make(rng):
        y = rng.random() < 0.5
        halves = [rng.gauss(0, 2 if y else 1) for _ in range(rng.randint(20, 25))]
        # Each bag's mean is exactly zero.
        return {"xs": halves + [-each for each in halves], "y": y}

    assert scores(package, make, pooling="mean")["accuracy"] > 0.93


def test_bags_of_bags_are_told_apart_though_equal_once_flattened(build):
    nested = build.avro(record(x=array(array("double")), y="boolean"), "--target=y")
    flat = build.avro(record(x=array("double"), y="boolean"), "--target=y")

    def make(rng):
        """The same values either way: dealt out to four bags, or cut into four runs."""
        y, values = rng.random() < 0.5, sorted(rng.random() for _ in range(16))
        bags = [values[n::4] if y else values[4 * n : 4 * n + 4] for n in range(4)]
        return {"x": bags, "y": y}

    def flattened(rng):
        made = make(rng)
        # Of varied lengths, or the list would be a vector, whose order is read.
        values = [value for bag in made["x"] for value in bag]
        return made | {"x": values + [0.5] * rng.randrange(2)}

    assert scores(nested, make, pooling="mean")["accuracy"] > 0.93
    assert scores(flat, flattened, pooling="mean")["accuracy"] < 0.6


@pytest.mark.slow
def test_a_function_of_two_bags_and_a_scalar_is_learned(build):
    schema = record(a=array("double"), b=array("double"), t="double", y="double")

    def make(rng):
        """No field on its own says anything about the mean of `y`."""
        spread, centre, t = rng.random(), rng.uniform(-1, 1), rng.uniform(-1, 1)
        a = [rng.gauss(0, spread) for _ in range(rng.randint(5, 12))]
        b = [rng.gauss(centre, 0.3) for _ in range(rng.randint(5, 12))]
        y = t * (2 * statistics.fmean(map(abs, a)) - 0.8 + statistics.fmean(b))
        return {"a": a, "b": b, "t": t, "y": y}

    package = build.avro(schema, "--target=y")

    # Leaving out either bag would leave about half of the variance unexplained.
    assert scores(package, make, count=900, epochs=12, pooling="mean")["r2"] > 0.85


@pytest.mark.slow
def test_a_sum_of_up_to_9_digits_carries_to_50(build):
    package = build.avro(digits.SCHEMA, *digits.OPTIONS)

    errors = digits.errors(package, package.Config(pooling="sum", members=1), seed=0)

    assert errors[9] < 0.5
    # The sums are near 225, and none in training was above 81.
    assert errors[50] < 50
