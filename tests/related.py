"""Random related tables in three schema languages, and their joins by pandas."""

import functools
import json
import random
from datetime import UTC, datetime, timedelta

import pandas as pd

from .conftest import record

START = datetime(2024, 1, 1, tzinfo=UTC)
TIME = ["null", {"type": "long", "logicalType": "timestamp-millis"}]
CUSTOMER = record("Customer", id="long", since=TIME, plan="string")
ORDER = """
syntax = "proto3";
import "google/protobuf/timestamp.proto";
message Order {
  message Line { string sku = 1; int32 quantity = 2; }
  optional int64 customer = 1;
  google.protobuf.Timestamp at = 2;
  double total = 3;
  repeated Line lines = 4;
}
"""
PRODUCT = {
    "title": "Product",
    "type": "object",
    "properties": {"sku": {"type": "string"}, "price": {"type": "number"}},
}
REVIEW = record("Review", sku="string", at=TIME, stars="int")


def day(number):
    return START + timedelta(days=number)


@functools.cache
def schemas(build):
    texts = {
        "customer.avsc": json.dumps(CUSTOMER),
        "order.proto": ORDER,
        "product.schema.json": json.dumps(PRODUCT),
        "review.avsc": json.dumps(REVIEW),
    }
    return [build.write(name, text) for name, text in texts.items()]


@functools.cache
def shop(build, *options):
    """Customers, their orders, each line's product, and that one's reviews."""
    customer, order, product, review = schemas(build)
    return build.files(
        customer,
        f"--join=orders={order}:customer=id",
        f"--join=product={product}:sku=orders.lines.sku",
        f"--join=reviews={review}:sku=orders.lines.product.sku",
        "--time=orders.at",
        "--time=orders.lines.product.reviews.at",
        *options,
    )


def tables(seed, customers=12, orders=60, products=6, reviews=25):
    """With ties in time, rows with no time or no key, and keys on one side only."""
    rng = random.Random(seed)

    def at():
        return None if rng.random() < 0.05 else day(rng.randrange(100))

    def sku():
        return f"p{rng.randrange(products + 1)}"

    def order():
        lines = [
            {"sku": sku(), "quantity": rng.randint(1, 4)}
            for _ in range(rng.randrange(3))
        ]
        own = {"at": at(), "total": rng.randrange(400) / 4, "lines": lines}
        # Some order far more often than others.
        if rng.random() < 0.95:
            own["customer"] = 2 + int(rng.random() ** 2 * customers)
        return {name: value for name, value in own.items() if value is not None}

    return [
        {"id": n, "since": day(rng.randrange(-30, 40)), "plan": rng.choice("ab")}
        for n in rng.sample(range(customers), customers)
    ], {
        "orders": [order() for _ in range(orders)],
        # One key has two rows.
        "product": [
            {"sku": f"p{n % products}", "price": n + 0.5} for n in range(products + 1)
        ],
        "reviews": [
            {"sku": sku(), "at": at(), "stars": rng.randint(1, 5)}
            for _ in range(reviews)
        ],
    }


def cutoffs(seed, customers):
    rng = random.Random(seed)
    pairs = {(each["id"], day(rng.randrange(5, 100))) for each in customers * 2}
    rows = [
        {"id": id_, "as_of": at, "y": rng.random() < 0.5} for id_, at in sorted(pairs)
    ]
    return pd.DataFrame(rng.sample(rows, len(rows)))


def matching(rows, field, key, cutoff, latest):
    """The rows of a bag, by time, and how many there would be with no limit."""
    frame = pd.DataFrame(rows, columns=[field, "at"])
    frame["at"] = pd.to_datetime(frame["at"], utc=True)
    frame = frame[frame[field] == key]
    if cutoff is not None and any("at" in each for each in rows):
        frame = frame[frame["at"] <= cutoff]
    frame = frame.sort_values("at", kind="stable", na_position="first")
    return [rows[index] for index in frame.index[-latest:]], len(frame)


def joined(customer, others, cutoff=None, latest=1000):
    @functools.cache
    def products(sku):
        reviews = matching(others["reviews"], "sku", sku, cutoff, latest)[0]
        own = matching(others["product"], "sku", sku, cutoff, latest)[0]
        return [each | {"reviews": reviews} for each in own]

    def order(own):
        lines = [each | {"product": products(each["sku"])} for each in own["lines"]]
        if "at" in own:
            own = own | {"at": {"seconds": own["at"].timestamp(), "nanos": 0}}
        return own | {"lines": lines}

    orders = matching(others["orders"], "customer", customer["id"], cutoff, latest)[0]
    return customer | {"orders": list(map(order, orders))}
