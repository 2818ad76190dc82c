"""A user's own module in the place of one field's leaf."""

import copy
import math

import pytest
import torch
from torch import nn

from .conftest import array, differ, record
from .learning import fitted, sample

TIME = {"type": "long", "logicalType": "timestamp-millis"}
SCHEMA = record(
    text=["null", "string"],
    x=["null", "double"],
    n="long",
    tags=array(["null", "string"]),
    point=array("float"),
    at=TIME,
    day="string",
    prices={"type": "map", "values": "float"},
    home=record("Address", zip="string"),
    work="Address",
    y="boolean",
)
FULL = {
    "text": "né",
    "x": 0.5,
    "n": 2**60 + 1,
    "tags": ["a", None, "b"],
    "point": [1, 2],
    "at": 5,
    "day": "1970-01-02",
    "prices": {"k": 2},
    "home": {"zip": "h"},
    "work": {"zip": "h"},
    "y": True,
}
BARE = FULL | {
    "text": None,
    "x": None,
    "tags": [],
    "point": [],
    "day": "",
    "prices": {},
}


@pytest.fixture(scope="module")
def package(build):
    return build.avro(SCHEMA, "--target=y", "--as=point=vector:2", "--as=day=timestamp")


class Spy(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.width = width

    def calibrate(self, values):
        self.calibrated = values

    def forward(self, values):
        self.given = values
        return torch.ones(len(values), self.width)


class Parity(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(2, 64)

    def forward(self, values):
        return self.table(values % 2)


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("text", ["né"]),
        ("x", torch.tensor([0.5])),
        ("n", torch.tensor([2**60 + 1] * 2)),
        ("tags", ["a", "b"]),
        ("point", torch.tensor([[1.0, 2.0]])),
        ("at", torch.tensor([5_000_000] * 2)),
        ("day", torch.tensor([86_400 * 10**9])),
        ("prices.value", torch.tensor([2.0])),
        ("Address.zip", ["h"] * 4),
    ],
)
def test_an_encoder_gets_the_values_that_are_present(package, field, expected):
    spy, data = Spy(), package.load([BARE, FULL])

    package.Model(encoders={field: spy}).calibrate(data).embed(data)

    for values in (spy.calibrated, spy.given):
        if isinstance(expected, list):
            assert values == expected
        else:
            torch.testing.assert_close(values, expected, atol=0, rtol=0)


def test_an_absent_value_has_a_vector_of_its_own(package):
    spy = Spy()
    model = package.Model(encoders={"text": spy})

    model.embed(package.load([BARE]))

    assert not hasattr(spy, "given")
    assert differ(model.embed(package.load([BARE, BARE | {"text": ""}])))


def test_a_replaced_time_still_anchors_the_others(package):
    data = package.load([FULL | {"at": 10**12 * n} for n in range(1, 4)])

    assert differ(package.Model(encoders={"at": Spy()}).calibrate(data).embed(data))


def test_floats_follow_the_models_precision(package):
    model = package.Model(encoders={"point": nn.Linear(2, 64)}).double()

    assert copy.deepcopy(model).embed(package.load([FULL])).dtype == torch.float64


@pytest.mark.parametrize("members", [None, 2])
def test_an_encoder_is_trained_saved_and_loaded(package, tmp_path, members):
    def make(rng):
        n = rng.randrange(10**6)
        return BARE | {"n": n, "y": n % 2 == 1}

    own = Parity()
    before, test = own.table.weight.clone(), sample(package, make, 100, 1)
    model = fitted(package, make, 200, 4, {"n": own}, members=members)
    model.save(tmp_path / "m")

    loaded = package.Model.load(tmp_path / "m", {"n": Parity()})

    assert not torch.equal(own.table.weight, before)
    assert loaded.predict(test) == model.predict(test)
    assert loaded.evaluate(test)["y"]["log_loss"] < math.log(2) / 2
    with pytest.raises(package.CheckpointError, match=r"\bn\b"):
        package.Model.load(tmp_path / "m")


@pytest.mark.parametrize(
    ("field", "module", "message"),
    [
        ("txet", Spy(), "did you mean 'text'"),
        ("y", Spy(), "does not read 'y'"),
        ("home", Spy(), "holds records"),
        ("prices[k]", Spy(), "holds records|not one key"),
        ("home.zip", Spy(), "shares its weights .* 'Address.zip'"),
        ("text", len, "must be an nn.Module"),
        ("text", Spy(3), r"'text' must return .* \(1, 64\), not \(1, 3\)"),
        ("text", nn.Identity(), "'text' must return a tensor"),
    ],
)
def test_a_mistake_is_explained(package, field, module, message):
    with pytest.raises(package.UsageError, match=message):
        package.Model(encoders={field: module}).embed(package.load([FULL]))


def test_a_place_with_a_type_of_its_own_can_be_named(build):
    package = build.avro(SCHEMA, "--as=home.zip=category")
    spy = Spy()

    package.Model(encoders={"home.zip": spy}).embed(
        package.load([FULL | {"work": {"zip": "w"}}])
    )

    assert spy.given == ["h"]
