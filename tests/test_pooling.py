"""Each way to pool a bag, and choosing among them."""

import json
import math

import numpy as np
import pytest
import torch

from schemac.runtime.schema.config import POOLINGS

from .conftest import array, record

SCHEMA = record(
    items=array(record("Item", x="float")), xs=array("float"), n="int", y="boolean"
)
SIZES = [2, 0, 1, 9, 0, 3, 0]


@pytest.fixture(scope="module")
def package(build):
    return build.avro(SCHEMA, "--target=y")


def records(count=7):
    bags = [[n + k / 7 for k in range(SIZES[n % len(SIZES)])] for n in range(count)]
    return [
        {"items": [{"x": x} for x in xs], "xs": xs, "n": n % 3, "y": n % 2 == 0}
        for n, xs in enumerate(bags)
    ]


def by_loop(bag, name, items):
    """One bag's pooled vector, from the definition."""
    if not len(items):
        return items.sum(0)
    usual = np.mean([each for each in SIZES if each])
    ratio = len(items) / usual
    if name == "attention":
        return (bag.score(items).softmax(0) * items).sum(0)
    return {
        "mean": items.mean(0),
        "max": items.amax(0),
        "sum": items.sum(0) / usual,
        "soft_sum": items.mean(0) * (ratio if ratio < 2 else 2 + math.log(ratio - 1)),
        "logsumexp": items.logsumexp(0),
    }[name]


@pytest.mark.parametrize("offset", [0, -200], ids=["mixed", "negative"])
@pytest.mark.parametrize(
    "names", [*POOLINGS, "mean,max,soft_sum,count", ",".join(POOLINGS)]
)
def test_a_bag_agrees_with_a_loop(package, names, offset):
    torch.manual_seed(0)
    data, config = package.load(records()), package.Config(dim=8, pooling=names)
    model = package.Model(config).calibrate(data)
    root, bag = model.network.r, model.network.r.items
    items = (torch.randn(sum(SIZES), 8) + offset).requires_grad_()
    model.network.item.register_forward_hook(lambda *_: items)
    # With every other field silent, the root's embedding is the bag's part alone.
    with torch.no_grad():
        for each in (*root.xs.parameters(), *root.n.parameters()):
            each.zero_()

    rows = []
    for own in items.split(SIZES):
        pooled = [by_loop(bag, name, own) for name in config.pooling if name != "count"]
        sizes = [math.log1p(len(own))] * ("count" in config.pooling)
        sizes = torch.tensor([*sizes, not len(own), 0.0])
        part = bag.summarise(torch.cat([*pooled, sizes])) @ bag.weight
        rows.append(part + pooled[0] * bag.bypass if pooled else part)
    expected = torch.nn.functional.leaky_relu(
        torch.stack(rows) + root.combine.bias, 0.3
    )
    actual = model.embed(data)

    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)
    weights, inputs = torch.randn(actual.shape), [items, *bag.parameters()]
    gradients = [
        torch.autograd.grad((each * weights).sum(), inputs, materialize_grads=True)
        for each in (actual, expected)
    ]
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("name", POOLINGS)
def test_a_batch_of_empty_bags_has_finite_gradients(package, name):
    model = package.Model(package.Config(pooling=name))
    model.calibrate(package.load(records()))

    model.loss(package.load([records()[1]] * 2)).backward()

    gradients = [each.grad for each in model.parameters() if each.grad is not None]
    assert gradients
    assert all(each.isfinite().all() for each in gradients)


def is_blind_to_doubling(package, model, field):
    once = records()[0]
    twice = once | {field: once[field] * 2}
    return torch.allclose(*model.embed(package.load([once, twice])), atol=1e-5)


def test_one_bags_pooling_survives_saving_in_every_member(package, tmp_path):
    config = package.Config(
        pooling="mean", bag_pooling={"xs": "attention,sum"}, members=2
    )
    model, data = package.Model(config), package.load(records(40))
    model.fit(data, epochs=1, progress=False)
    model.save(tmp_path / "m")

    loaded = package.Model.load(tmp_path / "m")

    assert loaded.config == config
    assert loaded.predict(data) == model.predict(data)
    assert is_blind_to_doubling(package, loaded, "items")
    assert not is_blind_to_doubling(package, loaded, "xs")


def test_train_takes_the_networks_shape(package, command, tmp_path):
    (tmp_path / "d.jsonl").write_text("\n".join(map(json.dumps, records(40))))
    train = "train", "d.jsonl", "-o", "m", "--epochs=1"
    shape = "--dim=12", "--depth=2", "--dropout=0.1", "--members=2"

    code, *_ = command(
        package, *train, *shape, "--pooling=max", "--pooling=xs=log-sum-exp"
    )

    assert code == 0
    assert package.Model.load("m").config == package.Config(
        dim=12,
        depth=2,
        dropout=0.1,
        members=2,
        pooling="max",
        bag_pooling={"xs": "logsumexp"},
    )
    for flag, message in {
        "--pooling=maen": "did you mean 'mean'",
        "--pooling=": "unknown pooling",
        "--pooling=itmes=max": "did you mean 'items'",
        "--pooling=n=max": "not read as a bag",
        "--pooling=y=max": "does not read 'y'",
        "--dropout=1": "below 1",
    }.items():
        code, _, errors = command(package, *train, flag)
        assert code == 2
        assert message in errors


def test_sizes_are_whole_numbers_of_any_type(package, tmp_path):
    config = package.Config(dim=np.int64(8), dropout=np.float32(0.5))
    package.Model(config).save(tmp_path / "m")

    assert package.Model.load(tmp_path / "m").config.dim == 8
    for dim in (0, 8.5, None, "8"):
        with pytest.raises(package.UsageError, match="dim must be a whole number"):
            package.Config(dim=dim)
