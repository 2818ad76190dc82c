"""What a package does with no schemac, with another one, and with `--vendor all`."""

import ast
import json
import shutil
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest

from benchmarks.size import size_of
from generated import thread, user
from schemac.compiler.cli import main

from .conftest import REPOSITORY, python, rows_of

SCHEMAS, RUNTIME = REPOSITORY / "schemas", REPOSITORY / "schemac" / "runtime"
USER = [SCHEMAS / "user.proto", "--target", "churned", "--exclude", "id"]
TOOLS_NEED = ["chardet", "duckdb", "matplotlib", "tabulate", "tqdm", "pyarrow"]
AVRO_NEEDS = ["fastavro", "cramjam"]
# Each has a folder of its own, and so only what it needs itself.
VARIANTS = {
    "plain": USER,
    "avro": [SCHEMAS / "user.avsc", "--target", "plan", "--target", "interests"],
    "derived": [SCHEMAS / "user.proto", "--target", "old=age>60"],
    "items": [SCHEMAS / "user.proto", "--each", "orders.items", "--target", "price"],
    "groups": [SCHEMAS / "event.proto", "--group-by", "customer_id", "--time", "at"],
    "joins": [
        *USER,
        "--join",
        f"events={SCHEMAS}/event.proto:customer_id=id",
        "--time",
        "events.at",
    ],
    "keys": [
        *(SCHEMAS / "user.proto", "--target", "minutes[help]"),
        *("--as", "minutes[shop]=number", "--as", "orders=sequence"),
    ],
    "documents": [SCHEMAS / "rule.schema.json", "--target", "level"],
    "vector": [REPOSITORY / "tests/frozen/account.proto", "--as", "position=vector:3"],
}


def without(modules, script, cwd=None):
    """Run Python as if these were not installed."""
    hiding = f"import sys; sys.modules.update(dict.fromkeys({modules!r}))\n"
    done = python("-c", hiding + textwrap.dedent(script), cwd=cwd or Path.cwd())
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def requirements():
    lines = Path("generated/requirements.txt").read_text().splitlines()[1:]
    return [line.split(">")[0].split("[")[0] for line in lines]


def test_the_output_is_small_and_has_only_what_it_uses(schemac):
    schemac("compile", *USER)
    names = [each.as_posix() for each in Path("generated").rglob("*")]

    assert size_of(Path("generated")).lines < 9_000
    for unused in ("avro", "tools", "groups", "vector", "keyed", "kind.py"):
        assert not [name for name in names if unused in name]
    assert not [name for name in names if "well_known" in name or "registry" in name]
    assert requirements() == [
        *("backports.zstd", "numba", "numpy", "protobuf", "safetensors", "torch")
    ]


def test_review_tools_fold_the_runtime_alone(schemac):
    schemac("compile", *USER)
    subprocess.run(["git", "init", "-q"], check=True)
    files = ["generated/_runtime/nn/bags.py", "generated/user/model.py"]

    command = ["git", "check-attr", "linguist-generated", *files]
    lines = subprocess.check_output(command, text=True).splitlines()

    assert [line.split()[-1] for line in lines] == ["set", "unspecified"]


@pytest.mark.slow
def test_packages_pass_their_own_tests_without_schemac(schemac):
    for name, options in VARIANTS.items():
        assert schemac("compile", *options, "-o", f"app/{name}", "--name", name)[0] == 0
    Path("app/__init__.py").touch()

    script = """
        import pytest
        assert pytest.main(["-q", "-p", "no:cacheprovider", "app"]) == 0
    """
    assert f"{9 * len(VARIANTS)} passed" in without(["schemac", *TOOLS_NEED], script)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_core_alone_joins_tables_and_predicts_a_forecast(build, command):
    package = build.files(*VARIANTS["joins"])
    command(package, "sample", "-n", 300, "-o", "users.pb")
    command(package, "sample", "-n", 300, "--table", "events", "-o", "events.pb")
    tables = {"source": "users.pb", "joins": {"events": "events.pb"}}
    model = package.Model(package.Config(members=2))
    model.fit(
        package.load(**tables, forecast="y=count(events)>0", horizon="60d"), epochs=1
    )
    model.save("m")
    assert main(["compile", *map(str, VARIANTS["joins"]), "-o", "app"]) == 0

    script = f"""
        from app.user import *
        (batch,) = stream(**{tables!r}, batch_size=300, cutoff="2025-12-01")
        print([row["y_probabilities"]["true"] for row in Model.load("m").predict(batch)])
    """
    actual = json.loads(without(["schemac", *TOOLS_NEED], script))

    expected = model.predict(package.load(**tables, cutoff="2025-12-01"))
    assert actual == pytest.approx(
        [e["y_probabilities"]["true"] for e in expected], abs=1e-4
    )


@pytest.mark.slow
def test_the_core_alone_loads_trains_and_predicts_as_the_tools_do(command):
    command(user, "sample", "-n", 200, "-o", "users.pb.gz")
    command(user, "sample", "-n", 200, "-o", "users.jsonl")
    records = user.load("users.jsonl").to_records()
    for number, each in enumerate(records):
        each["id"] = f"u{number}"
    rows = [f"u{n},{'abc'[n % 3]},{n / 7}" for n in range(200)]
    Path("labels.csv").write_text("\n".join(["id,tier,spend", *rows]))
    table = {"labels": "labels.csv", "key": "id", "label": ["tier", "spend"]}
    config = user.Config(members=2, bag_pooling={"orders": ["attention"]})
    model = user.Model(config)
    model.fit(user.load(records, **table), epochs=1, progress=False)
    model.save("model.safetensors")
    expected = model.predict(user.load("users.pb.gz"))
    assert main(["compile", *map(str, USER), "-o", "app"]) == 0

    script = """
        import json, torch
        from app.user import *

        data = load("users.pb.gz")
        assert data.to_records() == load("users.jsonl").to_records()
        for row in Model.load("model.safetensors").predict(data):
            print(json.dumps(row))

        model = Model().calibrate(data)
        optimizer, first = torch.optim.AdamW(model.parameters()), model.loss(data).item()
        for _ in range(10):
            optimizer.zero_grad()
            model.loss(data).backward()
            optimizer.step()
        assert model.loss(data) < 0.8 * first
        model.save("own.safetensors")
        assert repr(model) and repr(data) == "Batch of 200 shop.User records"
    """
    actual = rows_of(without(["schemac", *TOOLS_NEED, *AVRO_NEEDS], script))

    assert {"id", "churned", "tier", "spend"} < actual[0].keys() == expected[0].keys()
    for name in ("churned_probabilities", "tier_probabilities", "spend"):
        for ours, theirs in zip(actual, expected, strict=True):
            assert ours[name] == pytest.approx(theirs[name], abs=1e-4)
    assert user.Model.load("own.safetensors").evaluate(user.load("users.jsonl"))


USES_OF_TOOLS = """
    from app import user
    from app.user import Model, UsageError, load

    model, data = Model(), load([{"age": 1}])
    for use in (
        lambda: model.fit(data), lambda: model.evaluate(data),
        lambda: model.importance(data), lambda: model.explain(data, 0),
        lambda: model.export("m.onnx"), lambda: model.export_inputs(data),
        lambda: model.calibrate(data, only_new=True), lambda: model.save("s3://b/m"),
        lambda: user.Dataset, lambda: user.score_dataframe,
        lambda: load(b"PAR1"), lambda: load("s3://b/x"), lambda: load([], where="age"),
        lambda: load([], labels="x.csv"), lambda: Model.load("other.safetensors"),
        lambda: load([], writer_schema={}),
    ):
        try:
            use()
        except UsageError as error:
            print(error)
        else:
            print("it worked")
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_installed", [False, True])
def test_the_tools_say_in_one_line_what_to_run(schemac, is_installed):
    thread.Model().save("other.safetensors")
    schemac("compile", *USER, "-o", "app")
    hidden, advice = ["schemac"], "Run: pip install"
    if is_installed:
        Path("app/_runtime/version.py").write_text('VERSION = "0.0.1"')
        hidden, advice = [], "Run: schemac compile"
    cli = "import runpy; sys.argv = ['', 'train']; runpy.run_module('app.user', {}, '__main__')"

    lines = without(hidden, USES_OF_TOOLS).splitlines()
    done = python("-c", f"import sys; sys.modules.update(dict.fromkeys({hidden})); {cli}", cwd=Path.cwd())  # fmt: skip

    assert len(lines) == 16
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    for line in (*lines, done.stderr):
        assert "needs schemac" in line
        assert advice in line


@pytest.mark.slow
def test_vendor_all_trains_without_schemac_and_can_be_undone(schemac):
    schemac("compile", *USER)
    core = sorted(Path("generated").rglob("*"))
    Path("pyproject.toml").write_text('[tool.schemac]\nvendor = "all"')

    schemac("compile", *USER)

    assert {"matplotlib", "tabulate", "tqdm"} < {*requirements()}
    assert "fastavro" not in requirements()
    script = """
        import runpy
        for line in ("sample -n 60 -o x.pb", "train x.pb -o m --epochs 1", "evaluate x.pb -m m"):
            sys.argv = ["", *line.split()]
            try:
                runpy.run_module("generated.user", run_name="__main__")
            except SystemExit as stop:
                assert stop.code == 0
    """
    assert "accuracy" in without(["schemac", *AVRO_NEEDS], script)
    schemac("compile", *USER, "--vendor", "core")
    left = [e for e in Path("generated").rglob("*") if "__pycache__" not in e.parts]
    assert sorted(left) == core


def test_a_folder_keeps_what_its_other_packages_need(schemac):
    schemac("compile", SCHEMAS / "user.avsc", "--name", "first")

    assert schemac("compile", *USER)[0] == 0

    assert Path("generated/_runtime/formats/avro/reader.py").exists()
    assert {"fastavro", "protobuf"} < {*requirements()}
    shutil.rmtree("generated/first")
    schemac("compile", *USER)
    assert not Path("generated/_runtime/formats/avro").exists()
    assert "fastavro" not in requirements()


def test_regenerating_over_the_first_release_leaves_nothing_of_it(schemac):
    command = ["git", "-C", REPOSITORY, "archive", "74a9c24", "generated"]
    archive = subprocess.run(command, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    subprocess.run(["tar", "x"], input=archive.stdout, check=True)
    for other in ("user_avro", "thread", "event"):
        shutil.rmtree(f"generated/{other}")
    Path("generated/_runtime/commands/__pycache__").mkdir()

    assert schemac("compile", *USER)[0] == 0

    schemac("compile", *USER, "-o", "fresh")
    old, new = (
        [each.relative_to(top) for each in sorted(top.rglob("*"))]
        for top in (Path("generated"), Path("fresh"))
    )
    assert old == new


def imports_of(path):
    """Modules of the runtime as lists of names, and others as their top name."""
    folder = list(path.relative_to(RUNTIME).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name.partition(".")[0] for each in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]
        elif isinstance(node, ast.ImportFrom):
            module = folder[: len(folder) - node.level + 1]
            module += node.module.split(".") if node.module else []
            yield from ([*module, each.name] for each in node.names)


def test_imports_run_one_way_and_tools_use_public_names():
    order = "version schema imports storage jit kernels data formats leaves nn blend checkpoint model testing sampling tools"
    rank = {name: index for index, name in enumerate(order.split())}
    for path in RUNTIME.rglob("*.py"):
        own = path.relative_to(RUNTIME).parts[0].removesuffix(".py")
        for names in (each for each in imports_of(path) if isinstance(each, list)):
            assert rank[names[0]] <= rank.get(own, len(rank)), (path, names)
            assert not names[-1].startswith("_"), (path, names)


def test_what_the_runtime_imports_is_declared():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    own = [e for name in ("run", "onnx", "serve", "sklearn") for e in extras[name]]
    declared = " ".join(project["dependencies"] + own).replace("-", "_")
    spelled = {"google": "protobuf", "sklearn": "scikit_learn"}
    found = {
        e for p in RUNTIME.rglob("*.py") for e in imports_of(p) if isinstance(e, str)
    }

    for name in found - sys.stdlib_module_names - {"compression"}:
        assert spelled.get(name, name) in declared
