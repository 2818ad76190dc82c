"""Sums of digits, in longer bags than training saw: python -m benchmarks.digits."""

import argparse
import json
import random
import tempfile
from pathlib import Path
from typing import Any

import torch

from .packages import compile_and_import

SCHEMA = {
    "type": "record",
    "name": "Sum",
    "fields": [
        {"name": "digits", "type": {"type": "array", "items": "int"}},
        {"name": "total", "type": "int"},
    ],
}
# As categories, the digits' values have to be learned too.
OPTIONS = "--target=total", "--as=digits=category"
LENGTHS = 9, 20, 50


def sums(package: Any, rng: random.Random, count: int, fewest: int, most: int) -> Any:
    bags = [rng.choices(range(10), k=rng.randint(fewest, most)) for _ in range(count)]
    return package.load([{"digits": bag, "total": sum(bag)} for bag in bags])


def errors(
    package: Any, config: Any, seed: int, epochs: int | None = None
) -> dict[int, float]:
    """The mean absolute error at each length, after training on 1 to 9 digits."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    model = package.Model(config)
    model.fit(
        sums(package, rng, 2000, 1, 9),
        epochs=epochs,
        seed=seed,
        blend=False,
        progress=False,
    )
    return {
        n: model.evaluate(sums(package, rng, 500, n, n))["total"]["mae"]
        for n in LENGTHS
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    torch.set_num_threads(1)
    print("| pooling |", " | ".join(f"{n} digits" for n in LENGTHS), "|")
    print("|---|" + "--:|" * len(LENGTHS))
    with tempfile.TemporaryDirectory() as scratch:
        schema = Path(scratch, "sum.avsc")
        schema.write_text(json.dumps(SCHEMA))
        package = compile_and_import(Path(scratch, "digits"), schema, *OPTIONS)
        for pooling in ("sum", package.Config().pooling, "mean"):
            config = package.Config(pooling=pooling, members=1)
            runs = [errors(package, config, seed) for seed in seeds]
            cells = [
                f"{sum(own) / len(own):.2f} ({min(own):.2f} to {max(own):.2f})"
                for own in ([run[n] for run in runs] for n in LENGTHS)
            ]
            print(f"| {', '.join(config.pooling)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
