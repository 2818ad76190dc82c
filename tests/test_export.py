"""Exported networks, against the model that they came from."""

import json
import re
import runpy
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from generated import event, thread, user

from .conftest import REPOSITORY, array, as_trained, python, record, runtime, sample

POOLINGS = ["mean", "max", "sum", "soft_sum", "logsumexp", "attention", "count"]
RUN_ALONE = """
import sys, torch
program = torch.export.load(sys.argv[1]).module()
torch.save([program(inputs) for inputs in torch.load(sys.argv[2])], sys.argv[2])
"""


class Affine(nn.Module):
    def __init__(self, column=lambda values: values[:, None]):
        super().__init__()
        self.column, self.linear = column, nn.Linear(1, 64)

    def forward(self, values):
        return self.linear(self.column(values).float().tanh())


def tensors(inputs):
    return {name: torch.from_numpy(each) for name, each in inputs.items()}


def by_onnx(path, inputs):
    session = onnxruntime.InferenceSession(path)
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def assert_agrees(outputs, model, data):
    expected = {name: each.detach().numpy() for name, each in model(data).items()}
    assert list(outputs) == list(expected)
    for name, each in expected.items():
        np.testing.assert_allclose(
            np.asarray(outputs[name]), each, 0, 1e-5, strict=True
        )


def with_members(model, count):
    model.set_state(replace(model.training_state, members=count))
    return model.eval()


def untraced(package, model, data, max_depth=None):
    """The outputs of the module that `export` traces. Tracing takes seconds."""
    layout = runtime(package, "tools.export.layout").Layout(model, max_depth)
    graph = runtime(package, "tools.export.tracing").Graph(model, layout)
    inputs, sizes = model.export_inputs(data, max_depth=max_depth), {}
    assert list(inputs) == [port.name for port in layout.ports]
    for (_, dtype, (axis, *rest)), each in zip(
        layout.ports, inputs.values(), strict=True
    ):
        assert each.dtype == dtype
        assert each.shape == (sizes.setdefault(axis, len(each)), *rest)
    return graph(tensors(inputs))


@pytest.fixture(scope="module")
def shop(build, tmp_path_factory):
    """What the manual's commands write, for a small schema with awkward parts."""
    # Some targets have names that the exporter gives to its own values.
    schema = record(
        größe="string", one=["null", record("Part", x="int")], parts=["null", array("Part")],
        linear="boolean", add="double", stack="string", cat=array("string"), tiny="double",
    )  # fmt: skip
    targets = [f"--target={name}" for name in ("linear", "add", "stack", "cat", "tiny")]
    package = build.avro(schema, "--as", "parts=sequence", *targets)
    rng = np.random.default_rng(0)
    records = [
        {
            "größe": ["", "xl", "xl xl xl", "small or so"][i % 4],
            "one": {"x": i % 2} if i % 3 else None,
            "parts": (
                [{"x": int(x)} for x in rng.choice(12, i % 5) ** 3] if i % 7 else None
            ),
            "linear": i % 2 == 0,
            "add": 1_700_000_000.123 + rng.normal(),
            "stack": "abc"[i % 3],
            "cat": ["p", "q"][: i % 3],
            "tiny": 1e-9 * rng.normal(5),
        }
        for i in range(120)
    ]
    data, folder = package.load(records), tmp_path_factory.mktemp("shop")
    torch.manual_seed(0)
    model = package.Model(package.Config(pooling=POOLINGS)).calibrate(data).eval()
    with torch.no_grad():
        # Half of the channels are negative in every item, and so in their maxima.
        model.network.part.combine.bias[::2] = -8
        model.network.r.parts.mix.bias[::2] = -8
    model.save(folder / "model.safetensors")

    manual = (REPOSITORY / "docs/export.md").read_text()
    manual = manual.replace("generated.user", package.__name__).replace(".pb", ".avro")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        # One trace serves both formats.
        tracing, traced = runtime(package, "tools.export.tracing"), []

        def once(*arguments, trace=tracing.trace):
            traced[:] = traced or [trace(*arguments)]
            return traced[0]

        patch.setattr(tracing, "trace", once)
        for line in re.search("```sh\n(.*?)```", manual, re.DOTALL)[1].splitlines():
            patch.setattr(sys, "argv", shlex.split(line)[2:])
            with pytest.raises(SystemExit, match="0"):
                runpy.run_module(package.__name__, run_name="__main__")
    # Examples 0 and 15 have no `Part` at all, with a null list and an empty one.
    # Example 1 has two, and 5 has one.
    batches = [data, data[:0], data[0], data[1], data[5], data[15], data[[4, 4, 4]]]
    return SimpleNamespace(
        package=package,
        model=model,
        folder=folder,
        manual=manual,
        records=records,
        batches=batches,
    )


def test_the_manuals_example_runs(shop, command, monkeypatch):
    monkeypatch.chdir(shop.folder)
    assert command(shop.package, "sample", "-n", 9, "-o", "new.avro")[0] == 0
    blocks = re.findall("```python\n(.*?)```", shop.manual, re.DOTALL)
    Path("example.py").write_text("".join(blocks))

    names = runpy.run_path("example.py")

    for outputs in (names["by_onnx"], names["by_torch"]):
        assert_agrees(outputs, shop.model, shop.package.load("new.avro"))


def test_onnx_agrees_at_any_size(shop):
    onnx.checker.check_model(shop.folder / "model.onnx", full_check=True)

    for data in shop.batches:
        outputs = by_onnx(shop.folder / "model.onnx", shop.model.export_inputs(data))

        assert_agrees(outputs, shop.model, data)
        np.testing.assert_allclose(
            outputs["tiny"], shop.model(data)["tiny"].detach(), 1e-5
        )


@pytest.mark.slow
def test_the_program_agrees_at_any_size_without_the_package(shop, tmp_path):
    batches = [tensors(shop.model.export_inputs(each)) for each in shop.batches]
    torch.save(batches, exchange := tmp_path / "exchange.pt")

    done = python("-c", RUN_ALONE, shop.folder / "model.pt2", exchange, cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    for outputs, data in zip(torch.load(exchange), shop.batches, strict=True):
        assert_agrees(outputs, shop.model, data)


def test_the_file_describes_itself(shop):
    session = onnxruntime.InferenceSession(shop.folder / "model.onnx")
    described = json.loads(session.get_modelmeta().custom_metadata_map["schemac"])
    ports = [*described["inputs"], *described["outputs"]]

    assert [(each["name"], each["shape"]) for each in ports] == [
        (each.name, each.shape) for each in session.get_inputs() + session.get_outputs()
    ]
    assert {each["name"]: each["shape"][0] for each in described["inputs"]} == {
        "R.größe.token_counts": "examples",
        "R.größe.tokens": "R.größe.tokens",
        "R.one.present": "examples",
        "R.parts.lengths": "examples",
        "Part.x.features": "Part",
        "Part.x.contexts": "Part",
        "Part.x.codes": "Part",
    }
    assert {
        each["name"]: (each["task"], each["dtype"], each.get("classes"))
        for each in described["outputs"]
    } == {
        "linear": ("Binary", "float32", None),
        "add": ("Regression", "float64", None),
        "stack": ("MultiClass", "float32", ["a", "b", "c"]),
        "cat": ("MultiLabel", "float32", ["p", "q"]),
        "tiny": ("Regression", "float32", None),
    }
    assert described["max_depth"] is None


def test_the_files_stand_alone_and_name_no_local_path(shop):
    files = sorted(shop.folder.glob("model.[op]*"))

    assert [each.name for each in files] == ["model.onnx", "model.pt2"]
    for each in files:
        assert (
            str(Path(shop.package.__file__).parents[1]).encode()
            not in each.read_bytes()
        )


def test_the_inputs_are_as_the_manual_says(shop):
    parts = [([{"x": 1}, {"x": 8}], None), (None, {"x": 0}), ([], {"x": 1})]
    records = [shop.records[0] | {"parts": many, "one": one} for many, one in parts]

    inputs = shop.model.export_inputs(shop.package.load(records))

    assert inputs["R.parts.lengths"].tolist() == [2, -1, 0]
    assert inputs["R.one.present"].tolist() == [False, True, True]
    first, second, third, fourth = inputs["Part.x.contexts"]
    assert first == second != third == fourth


@pytest.mark.slow
def test_an_ensemble_exports_to_a_stated_depth(build, command):
    package = build.proto("message M { M next = 1; bool on = 2; }")
    model = as_trained(with_members(package.Model(), 2))
    model.save("m.safetensors")
    arguments = "export", "-m", "m.safetensors", "-o", "m.onnx"
    data = package.load([{"next": {"on": True}}, {"on": True}, {"next": {}}])

    code, _, err = command(package, *arguments)
    assert (code, Path("m.onnx").exists()) == (2, False)
    assert "M is recursive" in err and "--max-depth N" in err

    code, out, err = command(package, *arguments, "--max-depth", 2)
    assert code == 0
    assert [line.split(maxsplit=3) for line in out.splitlines()] == [
        ["input", "M.0.next.present", "bool", "(examples)"],
        ["input", "M.0.on.indices", "int64", "(examples)"],
        ["input", "M.1.next.present", "bool", "(M.1)"],
        ["input", "M.1.on.indices", "int64", "(M.1)"],
        ["output", "embedding", "float32", "(examples, 64)"],
    ]
    assert len(err.splitlines()) == 2 and "at most 2 levels" in err
    for each in (data, data[0], data[1]):
        inputs = model.export_inputs(each, max_depth=2)
        assert_agrees(by_onnx("m.onnx", inputs), model, each)

    deeper = package.load([{"next": {"next": {}}}])
    with pytest.raises(package.UsageError, match="3 levels of M, but max_depth is 2"):
        model.export_inputs(deeper, max_depth=2)
    # Nor does the file take inputs that were made for more levels, whole or in part.
    inputs = model.export_inputs(deeper, max_depth=3)
    with pytest.raises(Exception, match=r"M\.2"):
        by_onnx("m.onnx", inputs)
    with pytest.raises(Exception, match="Gather"):
        by_onnx("m.onnx", {n: a for n, a in inputs.items() if "M.2" not in n})


def test_every_kind_of_field_reaches_the_network(each_package):
    data = sample(each_package, 60)
    model = each_package.Model(each_package.Config(depth=2, dropout=0.5))
    model = with_members(model.calibrate(data), 2)

    for each in (data, data[3], data[:0], data[[7, 7]]):
        assert_agrees(untraced(each_package, model, each, max_depth=24), model, each)


def test_groups_and_items_are_examples(build):
    items = build.files(
        REPOSITORY / "schemas/user.proto", "--each=orders", "--target=orders.total"
    )

    for package in (event, items):
        data = sample(package, 60)
        model = package.Model().calibrate(data).eval()
        assert_agrees(untraced(package, model, data), model, data)


def test_a_cycle_that_the_model_does_not_read_needs_no_depth(build):
    package = build.proto(
        "message M { A a = 1; B b = 2; } message A { B b = 1; int32 n = 2; }"
        "message B { A a = 1; repeated E e = 2; } message E {}",
        "--exclude=A.b",
    )
    data = package.load([{"b": {"a": {"n": 1, "b": {}}, "e": [{}, {}]}}, {"a": {}}])
    model = package.Model().eval()

    assert_agrees(untraced(package, model, data), model, data)


def test_an_encoder_of_tensors_exports_and_the_model_is_left_alone(build, tmp_path):
    package = build.proto("message M { optional int32 n = 1; }")
    model = package.Model(package.Config(dropout=0.5), {"n": Affine()}).double()

    as_trained(model).export(tmp_path / "m.onnx")

    assert model.training and all(each.requires_grad for each in model.parameters())
    assert {each.dtype for each in model.parameters()} == {torch.float64}
    model.float().eval()
    for records in ([{}], [{"n": 1}], [{"n": -2}, {}, {"n": 0}]):
        data = package.load(records)
        outputs = by_onnx(tmp_path / "m.onnx", model.export_inputs(data))
        assert_agrees(outputs, model, data)

    fixed = package.Model(encoders={"n": Affine(lambda v: v.view(len(v), 1))})
    with pytest.raises(package.UsageError, match="cannot export the encoder of 'n'"):
        as_trained(fixed).export(tmp_path / "m.pt2")
    assert not (tmp_path / "m.pt2").exists()


def test_encoders_get_the_values_that_they_would_in_the_model(build):
    schema = record(
        at={"type": "long", "logicalType": "timestamp-millis"},
        xs=array("double"), point=array("float"), on=["null", "boolean"],
    )  # fmt: skip
    package = build.avro(schema, "--as=point=vector:2")
    encoders = {name: Affine() for name in ("at", "xs", "on")}
    model = package.Model(encoders=encoders | {"point": nn.Linear(2, 64)}).eval()
    data = sample(package, 20)

    assert_agrees(untraced(package, model, data), model, data)


def test_what_cannot_be_exported_is_refused(build, tmp_path):
    blind = build.proto("message M { bool y = 1; }", "--target=y")
    untrained = build.proto("message M { bool x = 1; string y = 2; }", "--target=y")
    cases = [
        (
            user.Model(encoders={"Item.sku": Affine()}),
            None,
            "Item.sku: it takes a list",
        ),
        (thread.Model(), 0, "at least 1"),
        (thread.Model(), 2.5, "a whole number"),
        (blind.Model(), None, "reads no field"),
        (untrained.Model(), None, "no classes yet"),
    ]

    for model, depth, message in cases:
        with pytest.raises(ValueError, match=message):
            model.export(tmp_path / "m.pt2", max_depth=depth)


@pytest.mark.parametrize(
    ("output", "missing", "message"),
    [
        ("m.bin", None, "must end in .onnx or .pt2"),
        ("-", None, "must end in .onnx or .pt2"),
        ("m.pt2", None, "would replace one of the inputs"),
        ("m.onnx", "onnx", "pip install onnx onnxscript"),
        ("m.onnx", "onnxscript", "pip install onnx onnxscript"),
    ],
)
def test_mistakes_give_a_message(command, monkeypatch, output, missing, message):
    user.Model().save("m.pt2")
    if missing:
        monkeypatch.setitem(sys.modules, missing, None)

    code, out, err = command(user, "export", "-m", "m.pt2", "-o", output)

    assert (code, out) == (2, "")
    assert message in err
    assert list(Path().iterdir()) == [Path("m.pt2")]


def test_second_readings_are_exported(build):
    package = build.avro(record(xs=array("float"), amount="string", day="string"))
    data = package.load(
        [
            {"xs": [n, 1 / (n + 1)], "amount": f"{n}.5", "day": f"2024-05-{n + 10}"}
            for n in range(20)
        ]
    )
    model = package.Model().calibrate(data).eval()

    names = " ".join(model.export_inputs(data))
    assert all(f".as_{kind}." in names for kind in ("vector", "number", "time"))
    assert_agrees(untraced(package, model, data), model, data)
