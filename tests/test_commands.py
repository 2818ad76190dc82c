"""A generated package's command line."""

import csv
import gzip
import json
from pathlib import Path

import pytest

from generated import thread, user, user_avro

from .conftest import delimited, python, rows_of


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.safetensors"
    user.Model().save(path)
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "target"),
    [(user, "churned"), (user_avro, "churned"), (thread, "outcome")],
)
def test_samples_have_something_to_learn(command, package, target):
    assert command(package, "sample", "-n", 500, "-o", "train.gz")[0] == 0
    assert (
        command(package, "sample", "-n", 200, "--seed", 1, "-o", "test.jsonl")[0] == 0
    )
    code, _, err = command(
        package, "train", "train.gz", "-o", "m", "--epochs", 4, "--members", 2
    )
    assert code == 0
    assert "epoch 4/4" in err

    scores = json.loads(
        command(package, "evaluate", "test.jsonl", "-m", "m", "--json")[1]
    )[target]
    rows = rows_of(
        command(package, "predict", "test.jsonl", "-m", "m", "--keep", target)[1]
    )

    assert scores["accuracy"] > scores["baseline"]["accuracy"] + 0.2
    assert (
        sum(row[target] == row[f"{target}_actual"] for row in rows) / 200
        == scores["accuracy"]
    )
    assert (
        f"{scores['accuracy']:.4f}"
        in command(package, "evaluate", "test.jsonl", "-m", "m")[1]
    )


@pytest.mark.slow
def test_the_same_seed_gives_the_same_files(command):
    for name in "ab":
        command(user_avro, "sample", "-n", 50, "-o", f"{name}.avro")
        command(
            user_avro,
            "train",
            f"{name}.avro",
            "-o",
            f"{name}.model",
            "--epochs",
            1,
            "--seed",
            3,
        )

    for suffix in ("avro", "model"):
        assert Path(f"a.{suffix}").read_bytes() == Path(f"b.{suffix}").read_bytes()


def test_predict_keeps_rows_aligned_when_it_skips(command, checkpoint):
    payloads = [
        b"\x0a\x01\xff" if n % 2500 < 2 else b"\x0a\x04%04d" % n for n in range(5002)
    ]
    Path("in.pb").write_bytes(delimited(payloads))
    arguments = [
        "predict",
        "in.pb",
        "-m",
        checkpoint,
        "--keep",
        "id",
        "-o",
        "out.jsonl",
    ]

    code, _, err = command(user, *arguments)
    assert (code, Path("out.jsonl").exists()) == (2, False)
    assert (
        err
        == "error: in.pb: record 1, byte 1, field id: the string is not valid UTF-8\n"
    )

    code, _, err = command(user, *arguments, "--on-error", "skip")
    rows = rows_of(Path("out.jsonl").read_text())
    assert (code, "skipped 6 bad records of 5,002" in err) == (0, True)
    assert [row["id"] for row in rows] == [
        None if n % 2500 < 2 else f"{n:04}" for n in range(5002)
    ]
    assert "record 2501" in rows[2500]["error"]


def test_csv_cells_are_never_formulas(command, checkpoint):
    ids = ["=1+1", "+x", "-x", "@x", "\t=x", "plain", 'a,"b"\n']
    Path("in.jsonl").write_text(
        "\n".join(json.dumps({"id": each, "age": -3}) for each in ids)
    )

    command(
        user,
        "predict",
        "in.jsonl",
        "-m",
        checkpoint,
        "--keep=id",
        "--keep=age",
        "-o",
        "out.csv.gz",
    )

    with gzip.open("out.csv.gz", "rt", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == [
        "id",
        "age",
        "churned",
        "churned_probabilities.false",
        "churned_probabilities.true",
    ]
    assert [row[0] for row in rows] == [f"'{each}" for each in ids[:5]] + ids[5:]
    assert {row[1] for row in rows} == {"-3"}


def test_keep_takes_any_path(command, checkpoint):
    order = {"card": {"network": "x"}, "items": [{"sku": "a"}, {"sku": "b"}]}
    Path("in.json").write_text(json.dumps({"orders": [order, {}], "minutes": {"k": 1}}))
    kept = {
        "orders.items.sku": [["a", "b"], []],
        "orders.card.network": ["x", None],
        "minutes": {"k": 1},
    }

    out = command(
        user,
        "predict",
        "in.json",
        "-m",
        checkpoint,
        *(f"--keep={each}" for each in kept),
    )[1]

    assert rows_of(out)[0].items() >= kept.items()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train missing.pb -o m", "missing.pb: no such file"),
        ("train in.pb -o in.pb", "would replace one of the inputs"),
        ("train in.pb -o in.pb/m", "cannot write in"),
        ("train in.pb -o m --device tpu9", "cannot use the device 'tpu9'"),
        ("train in.pb -o m --limit dept=3", "did you mean 'depth'"),
        ("train in.pb -o m --limit items=1", "number of items is over the limit"),
        ("train in.pb -o m --epochs 0", "at least 1"),
        ("evaluate in.pb -m in.pb", "not a safetensors file"),
        ("predict in.pb -m MODEL --keep ids", "did you mean 'id'"),
    ],
)
def test_a_mistake_gives_a_message(command, checkpoint, arguments, message):
    command(user, "sample", "-o", "in.pb")

    code, _, err = command(user, *arguments.replace("MODEL", str(checkpoint)).split())

    assert code == 2
    assert message in err


def test_training_without_a_target_suggests_one(command, build):
    fields = "int32 event_type = 1; double x = 2; bool spam = 3; int64 user_id = 4;"
    package = build.proto(f"message M {{ {fields} }}")

    code, _, err = command(package, "train", "any.pb", "-o", "m")

    assert code == 2
    assert "Likely targets: event_type, spam, x, user_id." in err
    assert " --target event_type\n" in err


@pytest.mark.slow
def test_standard_input(checkpoint):
    data = gzip.compress(delimited([b"\x0a\x01a", b"\x0a\x01b"]))

    done = python(
        "-m",
        "generated.user",
        "predict",
        "-",
        "-m",
        checkpoint,
        "--keep",
        "id",
        input=data,
        text=False,
    )

    assert [row["id"] for row in rows_of(done.stdout)] == ["a", "b"]


def test_a_missing_library_says_what_to_install():
    done = python("-S", "-m", "generated.user", "sample", env={"PYTHONPATH": "."})

    assert done.returncode == 2
    assert done.stderr.startswith("error: generated.user needs 'numpy'")
    assert done.stderr.endswith("generated/requirements.txt\n")


def test_help_needs_no_library():
    bare, train = (
        python("-S", "-m", "generated.user", *e) for e in ([], ["train", "-h"])
    )

    assert (bare.returncode, train.returncode) == (2, 0)
    assert "explain" in bare.stderr
    assert "generated.user train DATA... -o MODEL [options]" in train.stdout


def test_pretrain_lists_no_flag_that_it_refuses():
    train, pretrain = (
        python("-m", "generated.user", each, "-h").stdout
        for each in ("train", "pretrain")
    )

    for flag in ("--forecast", "--horizon", "--input", "--past-labels"):
        assert flag in train and flag not in pretrain
    assert "--cutoff" in pretrain


@pytest.mark.slow
def test_a_new_process_finds_the_names_that_a_package_lists():
    script = "from generated.user import *; import generated.user as u; u.loader.Order"

    assert python("-c", script).returncode == 0


def test_a_package_has_the_names_that_it_lists():
    assert all(hasattr(user, name) for name in user.__all__)
    assert set(user.__all__) <= set(dir(user))
    assert not hasattr(user, "Modle")
