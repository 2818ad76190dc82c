"""Make three Parquet tables of a shop, with no labels: customers, orders, products.

    python -m benchmarks.retail FOLDER [--customers N] [--seed N]

Each customer orders at a pace of their own, and may leave for good after buying a
product that has poor ratings. Only the table of products has those.
"""

import argparse
import datetime
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

_START, _DAYS, _PRODUCTS = datetime.datetime(2025, 1, 1), 365, 200


def write(folder: Path, customers: int, seed: int) -> None:
    rng = random.Random(seed)
    products = [
        {
            "product_id": f"p{number}",
            "aisle": rng.choice(["books", "garden", "kitchen", "toys"]),
            "rating": round(rng.triangular(1, 5, 4.5), 1),
        }
        for number in range(_PRODUCTS)
    ]
    people, orders = [], []
    for number in range(customers):
        day, pace = rng.uniform(0, 0.8 * _DAYS), rng.uniform(4, 20)
        signup = _START + datetime.timedelta(day)
        people.append(
            {
                "customer_id": number,
                "signed_up": signup,
                "plan": rng.choice(["free", "plus"]),
            }
        )
        while (day := day + rng.expovariate(1 / pace)) < _DAYS:
            product, at = rng.choice(products), _START + datetime.timedelta(day)
            total = round(rng.lognormvariate(3, 0.6), 2)
            orders.append(
                {
                    "customer_id": number,
                    "product_id": product["product_id"],
                    "at": at,
                    "total": total,
                }
            )
            if product["rating"] < 2.2 and rng.random() < 0.7:
                break

    folder.mkdir(parents=True, exist_ok=True)
    orders.sort(key=lambda order: order["at"])
    for name, rows in {
        "customers": people,
        "orders": orders,
        "products": products,
    }.items():
        pq.write_table(pa.Table.from_pylist(rows), folder / f"{name}.parquet")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--customers", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    write(**vars(parser.parse_args()))
