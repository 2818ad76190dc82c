"""Make a stream of events for schemas/event.proto, and a table of who then left.

    python -m benchmarks.churn FOLDER [--customers N] [--seed N]

A customer who will leave tends to fall silent before the cutoff, and to complain more.
After the cutoff, exactly those who leave send a CANCELLATION, which gives the label
away to any model that is allowed to see it.
"""

import argparse
import csv
import datetime
import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_START = datetime.datetime(2025, 6, 1, tzinfo=datetime.UTC)
_FILES = 3


def write(folder: Path, customers: int, seed: int) -> None:
    rng = random.Random(seed)
    events, labels = [], []
    for number in range(customers):
        name = f"c{seed}-{number}"
        cutoff = _START + datetime.timedelta(days=rng.randrange(120))
        churned = rng.random() < 0.4
        labels.append([name, cutoff.date(), "yes" if churned else "no"])
        for days, action in _history(rng, churned):
            at = cutoff + datetime.timedelta(seconds=round(days * 86_400))
            event: dict[str, Any] = {"customer_id": name, "at": at.isoformat()}
            if action == "PURCHASE":
                event["amount"] = round(rng.lognormvariate(3, 0.6), 2)
            events.append(event | {"action": action})

    folder.mkdir(parents=True, exist_ok=True)
    events.sort(key=lambda event: event["at"])
    for index in range(_FILES):
        lines = [json.dumps(event) + "\n" for event in events[index::_FILES]]
        (folder / f"events-{index}.jsonl").write_text("".join(lines))
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["customer_id", "as_of", "churned"], *labels])


def _history(rng: random.Random, churned: bool) -> Iterator[tuple[float, str]]:
    """Actions, with their days since the cutoff."""
    silence = rng.expovariate(1 / (25 if churned else 4))
    weights = [10, 5, 2 if churned else 1]
    for index in range(rng.randint(3, 12)):
        (action,) = rng.choices(["VISIT", "PURCHASE", "COMPLAINT"], weights)
        yield -silence - bool(index) * rng.uniform(0, 60), action
    yield rng.uniform(1, 30), "CANCELLATION" if churned else "VISIT"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--customers", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    write(**vars(parser.parse_args()))
