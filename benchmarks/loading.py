"""`load` beside protobuf and fastavro: python -m benchmarks.loading [RECORDS]."""

import gc
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fastavro
from google.protobuf import proto

from . import shop
from .packages import compile_and_import

_ROUNDS = 5


def python_walk(path: Path, message: Any) -> dict[str, list[Any]]:
    """The loader that one writes by hand for this schema, as far as Python lists."""
    c: dict[str, list[Any]] = defaultdict(list)
    with path.open("rb") as stream:
        while customer := proto.parse_length_prefixed(message, stream):  # type: ignore[arg-type]
            c["country"].append(customer.country)
            c["age"].append(customer.age)
            c["plan"].append(customer.plan)
            c["credit"].append(customer.credit if customer.HasField("credit") else None)
            c["churned"].append(customer.churned)
            c["tags"].extend(customer.tags)
            c["tag_counts"].append(len(customer.tags))
            c["visit_counts"].append(len(customer.visits))
            c["order_counts"].append(len(customer.orders))
            for visit in customer.visits:
                c["started_ms"].append(visit.started_ms)
                c["device"].append(visit.device)
                c["event_counts"].append(len(visit.events))
                for event in visit.events:
                    c["action"].append(event.action)
                    c["page"].append(event.page)
                    c["dwell_s"].append(event.dwell_s)
                    c["position"].append(event.position)
            for order in customer.orders:
                c["placed_ms"].append(order.placed_ms)
                c["total"].append(order.total)
                c["returned"].append(order.returned)
                c["item_counts"].append(len(order.items))
                for item in order.items:
                    c["sku"].append(item.sku)
                    c["quantity"].append(item.quantity)
                    c["price"].append(item.price)
    return c


def fastavro_dicts(path: Path) -> list[Any]:
    with path.open("rb") as stream:
        return list(fastavro.reader(stream))


def compare(name: str, ours: Callable[[], Any], peer: Callable[[], Any]) -> None:
    """Alternate the two, so that a noisy spell slows both."""
    ours()
    rounds = [(_seconds(ours), _seconds(peer)) for _ in range(_ROUNDS)]
    mine, theirs = (statistics.median(each) for each in zip(*rounds, strict=True))
    print(f"{name}: {theirs:.2f} s; load: {mine:.2f} s; {theirs / mine:.1f}x")


def _seconds(work: Callable[[], Any]) -> float:
    gc.collect()
    start = time.perf_counter()
    _result = work()
    return time.perf_counter() - start


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, message = Path(name), shop.message_class()
        delimited, container = shop.write(folder, count, seed=0)
        from_proto = compile_and_import(folder / "compiled", shop.PROTO)
        from_avro = compile_and_import(folder / "compiled", shop.AVSC)
        compare(
            "protobuf with a Python walk",
            lambda: from_proto.load(delimited),
            lambda: python_walk(delimited, message),
        )
        compare(
            "fastavro",
            lambda: from_avro.load(container),
            lambda: fastavro_dicts(container),
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50_000)
