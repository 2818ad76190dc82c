"""Explanations against known causes: python -m benchmarks.explanations [SEED]...

A true churner is a customer whose record holds a cause, whatever its label.
"""

import random
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from . import shop
from .packages import compile_and_import

CAUSING_FIELDS = {
    "visits.events.action",
    "visits.events.dwell_s",
    "orders.returned",
    "orders.items.price",
}
_TRAINING, _FRESH, _EXPLAINED = 20_000, 2000, 500


def causes(record: shop.Record) -> Iterator[set[str]]:
    """For each cause in the record, the paths of its fields."""
    for v, visit in enumerate(record["visits"]):
        events = [
            (f"visits[{v}].events[{i}]", e) for i, e in enumerate(visit["events"])
        ]
        carts = [p for p, e in events if e["action"] == "CART" and e["dwell_s"] > 10]
        for help_ in (path for path, each in events if each["action"] == "HELP"):
            yield from (
                {f"{c}.action", f"{c}.dwell_s", f"{help_}.action"} for c in carts
            )
    for o, order in enumerate(record["orders"]):
        for i, item in enumerate(order["items"]):
            if order["returned"] and item["price"] > 60:
                yield {f"orders[{o}].returned", f"orders[{o}].items[{i}].price"}


def leaves(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(map(leaves, value.values() if isinstance(value, dict) else value))
    return value is not None


def measure(package: Any, model: Any, records: list[shop.Record], most: int) -> str:
    data = package.load(records)
    churners = [i for i, each in enumerate(records) if any(causes(each))][:most]
    items = fields = predicted = same = 0
    shares, times = [], []
    for index in churners:
        start = time.perf_counter()
        found = model.explain(data, index)["churned"]
        times.append(time.perf_counter() - start)
        kept, own = found["weights"].keys(), list(causes(records[index]))
        items += any({re.sub(r"\.\w+$", "", p) for p in each} <= kept for each in own)
        fields += any(each <= kept for each in own)
        shares.append(leaves(found["pruned"]) / leaves(records[index]))
        (again,) = model.predict(package.load([found["pruned"]]))
        predicted += found["prediction"]["churned"]
        same += again["churned"] == found["prediction"]["churned"]
    ranked = list(model.importance(data)["churned"])
    ranks = sorted(1 + ranked.index(each) for each in CAUSING_FIELDS)
    counts = (
        f"{each / len(churners):.1%}" for each in (predicted, items, fields, same)
    )
    return (
        f"{' | '.join(counts)} | {statistics.median(shares):.1%} | "
        f"{', '.join(map(str, ranks))} | {statistics.median(times) * 1000:.0f}"
    )


def main() -> None:
    torch.set_num_threads(1)
    print(
        "| seed | predicted to churn | has a cause's items | and its fields | "
        "same prediction | median share of leaves | ranks of the causes | median ms |"
    )
    print("|--:" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "compiled")
        package = compile_and_import(output, shop.PROTO, "--target", "churned")
        for seed in map(int, sys.argv[1:] or (0, 1, 2)):
            rng = random.Random(seed)
            records = [shop.customer(rng) for _ in range(_TRAINING + _FRESH)]
            torch.manual_seed(seed)
            model = package.Model()
            model.fit(package.load(records[:_TRAINING]), seed=seed, progress=False)
            cells = measure(package, model, records[_TRAINING:], _EXPLAINED)
            print(f"| {seed} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
