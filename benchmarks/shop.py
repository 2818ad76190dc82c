"""The synthetic shop workload, in both formats.

A customer churns when one visit holds both a slow CART event and a HELP event, or one
returned order holds a dear item. 5% of the labels are flipped, so the best possible
accuracy is 0.95.
"""

import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fastavro
from google.protobuf import proto

from .packages import reference_class

PROTO = Path(__file__).with_name("workload") / "shop.proto"
AVSC = PROTO.with_suffix(".avsc")
_ACTIONS = ["VIEW", "CLICK", "SEARCH", "CART", "HELP"]
_SECTIONS = ["home", "garden", "toys", "books", "audio", "sport", "food", "tools"]
_START_MS = 1_700_000_000_000
Record = dict[str, Any]


def message_class() -> Any:
    return reference_class([PROTO], [PROTO.parent], "shop.Customer")


def write(folder: Path, count: int, seed: int) -> tuple[Path, Path]:
    """The same records as a length-delimited file and as an Avro container."""
    rng, message = random.Random(seed), message_class()
    records = [customer(rng) for _ in range(count)]
    delimited, container = folder / f"shop-{seed}.pb", folder / f"shop-{seed}.avro"
    with delimited.open("wb") as stream:
        for record in records:
            proto.serialize_length_prefixed(message(**record), stream)  # type: ignore[arg-type]
    with container.open("wb") as stream:
        fastavro.writer(stream, json.loads(AVSC.read_text()), records)
    return delimited, container


def customer(rng: random.Random) -> Record:
    def some(mean: float, make: Callable[[], Any]) -> list[Any]:
        return [make() for _ in range(int(rng.expovariate(1 / mean)))]

    def event() -> Record:
        return {
            "action": rng.choices(_ACTIONS, [50, 25, 10, 10, 5])[0],
            "page": f"/{rng.choice(_SECTIONS)}/{int(rng.paretovariate(0.7)) % 5000}",
            "dwell_s": round(rng.lognormvariate(2, 1) * 4) / 4,
            "position": rng.randrange(200),
        }

    def visit() -> Record:
        return {
            "started_ms": _START_MS + rng.randrange(3 * 10**10),
            "device": rng.choice(["ios", "android", "desktop", "tablet"]),
            "events": some(7, event),
        }

    def item() -> Record:
        return {
            "sku": f"SKU-{int(rng.paretovariate(0.5)) % 20000:05d}",
            "quantity": rng.randint(1, 5),
            "price": round(rng.lognormvariate(3, 1) * 4) / 4,
        }

    def order() -> Record:
        items = [item(), *some(2.5, item)]
        return {
            "placed_ms": _START_MS + rng.randrange(3 * 10**10),
            "total": sum(each["price"] * each["quantity"] for each in items),
            "returned": rng.random() < 0.15,
            "items": items,
        }

    visits, orders = some(5.5, visit), some(3.5, order)
    stuck = any(
        any(e["action"] == "CART" and e["dwell_s"] > 10 for e in each["events"])
        and any(e["action"] == "HELP" for e in each["events"])
        for each in visits
    )
    let_down = any(
        each["returned"] and any(i["price"] > 60 for i in each["items"])
        for each in orders
    )
    return {
        "country": rng.choice(["US", "DE", "CZ", "JP", "BR", "IN", "NG", "FR"]),
        "age": rng.randint(18, 80),
        "plan": rng.choice(["FREE", "PLUS", "PRO"]),
        "credit": rng.lognormvariate(4, 1.5) if rng.random() < 0.6 else None,
        "tags": some(2, lambda: rng.choice(_SECTIONS)),
        "visits": visits,
        "orders": orders,
        "churned": (stuck or let_down) != (rng.random() < 0.05),
    }
