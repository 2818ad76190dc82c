"""Two real processes, through torchrun and gloo, against one."""

import functools
import json
import multiprocessing
import os
import random
import socket
from pathlib import Path

import pytest
import torch

from generated import user

from . import related, test_related
from .conftest import (
    REPOSITORY,
    array,
    container,
    examples_in,
    python,
    record,
    runtime,
)

EXTRA = record("Extra", notes=array(record("Note", size="double")))
SCHEMA = record(xs=array("double"), extra=["null", EXTRA], pad="string", y="boolean")


def row(n, pad=0):
    """So few have `extra` that in most steps, at most one rank's minibatch does."""
    rng = random.Random(n)
    xs = [rng.random() for _ in range(rng.randrange(1, 9))]
    extra = {"notes": [{"size": rng.random()}]} if n % 40 == 0 else None
    return {"xs": xs, "extra": extra, "pad": "x" * pad, "y": max(xs) > 0.85}


@pytest.fixture(scope="module")
def package(build):
    return build.avro(SCHEMA, "--target", "y", "--exclude", "pad")


def launch(folder, imports, *arguments):
    launcher = "-m", "torch.distributed.run", "--nproc-per-node", 2
    address = (
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    )
    environment = {"PYTHONPATH": str(imports), "OMP_NUM_THREADS": "1"}
    done = python(
        *launcher, *address, *arguments, cwd=folder, env=environment, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.fixture
def torchrun(package, tmp_path):
    imports = Path(package.__file__).parents[2]
    return functools.partial(launch, tmp_path, imports, "-m", package.__name__, "train")


@pytest.mark.slow
def test_two_processes_train_the_model_that_one_does(
    package, torchrun, command, tmp_path
):
    (tmp_path / "a.avro").write_bytes(container(SCHEMA, map(row, range(401))))
    options = "a.avro", "--epochs", 2, "--batch-size", 15, "--members", 2

    printed = torchrun(*options, "-o", "two")
    command(package, "train", *options, "-o", "one")

    assert printed.count("Wrote two.") == printed.count("epoch 2/2") == 1
    one, two = (package.Model.load(name).state_dict() for name in ("one", "two"))
    torch.testing.assert_close(two, one, atol=2e-3, rtol=0)


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA does not survive a fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_two_forked_ranks_train_the_model_that_one_does(package, command, tmp_path):
    """Forks have torch already, which torchrun's three processes each import."""
    (tmp_path / "a.avro").write_bytes(container(SCHEMA, map(row, range(401))))
    train = "train", "a.avro", "--epochs", 2, "--batch-size", 15, "--members", 2
    assert command(package, *train, "-o", "one")[0] == 0
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def run(rank):
        os.environ.update(
            RANK=rank, LOCAL_RANK=rank, WORLD_SIZE="2", LOCAL_WORLD_SIZE="2"
        )
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
        torch.set_num_threads(1)
        code, _, printed = command(package, *train, "-o", f"two-{rank}")
        assert code == 0, printed

    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=run, args=[each], daemon=True) for each in "01"]
    for each in ranks:
        each.start()
    for each in ranks:
        each.join(60)
        each.kill()

    assert [each.exitcode for each in ranks] == [0, 0]
    assert not Path("two-1").exists()
    one, two = (package.Model.load(name).state_dict() for name in ("one", "two-0"))
    torch.testing.assert_close(two, one, atol=2e-3, rtol=0)


@pytest.mark.slow
def test_uneven_streams_do_not_hang(package, torchrun, command, tmp_path):
    # The files are of one size, so each rank gets one; the second has far fewer records.
    (tmp_path / "a.avro").write_bytes(
        container(SCHEMA, (row(n, 1000) for n in range(2400)))
    )
    (tmp_path / "b.avro").write_bytes(
        container(SCHEMA, (row(n, 25_000) for n in range(100)))
    )

    printed = torchrun("a.avro", "b.avro", "--buffer", 1, "--epochs", 2, "-o", "two")

    assert printed.count("Streaming 2,500 examples") == 1
    _, scores, _ = command(package, "evaluate", "a.avro", "-m", "two", "--json")
    assert json.loads(scores)["y"]["accuracy"] > 0.9


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
@pytest.mark.parametrize("index", range(3), ids=["fit", "own loop", "own DDP"])
def test_the_manuals_examples_learn(index, command, tmp_path):
    for seed, count in enumerate((500, 420)):
        command(user, "sample", "-n", count, "--seed", seed, "-o", f"users-{seed}.pb")
    script, names = examples_in("scaling.md")[index], {}
    (tmp_path / "script.py").write_text(script)

    if "init_process_group" in script:
        launch(tmp_path, REPOSITORY, "script.py")
    elif "DataLoader" in script:
        # As on macOS and Windows.
        start = (
            "import multiprocessing; multiprocessing.set_start_method('spawn', True)\n"
        )
        (tmp_path / "script.py").write_text(start + script)
        done = python("script.py", cwd=tmp_path, env={"PYTHONPATH": str(REPOSITORY)})
        assert done.returncode == 0, done.stderr
    else:
        exec(script, names)  # noqa: S102

    model = names.get("model") or user.Model.load("model.safetensors")
    assert model.evaluate(user.load("users-1.pb"))["churned"]["auc"] > 0.8


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_ranks_train_on_the_partitions_of_joined_tables(build, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shop, (customers, others) = related.shop(build), related.tables(0, 1500, 20_000)
    # Those on plan a stop ordering, so there is something to learn.
    plans = {each["id"]: each["plan"] for each in customers}
    others["orders"] = [
        e
        for e in others["orders"]
        if plans.get(e.get("customer")) != "a"
        or e.get("at", related.START) < related.day(20)
    ]
    words = test_related.write(shop, customers, others)
    # As torchrun starts it, but with partitions as small as the data.
    Path("small.py").write_text(
        "import importlib, runpy\n"
        f"importlib.import_module('{shop.__name__}')\n"
        f"importlib.import_module('{runtime(shop, 'tools.partition.partitions').__name__}').PARTITION_BYTES = 200_000\n"
        f"runpy.run_module('{shop.__name__}', run_name='__main__')\n"
    )
    options = {"forecast": "y=count(orders)==0", "horizon": "21d"}
    flags = [f"--{name}={value}" for name, value in options.items()]

    err = launch(
        tmp_path,
        Path(shop.__file__).parents[2],
        "small.py",
        "train",
        *words,
        *flags,
        "--buffer=1",
        "--epochs=2",
        "-o",
        "m",
    )

    data = shop.load(customers, joins=others, **options)
    assert (
        f"Streaming {len(data):,} examples" in err
        and "the 1,500 latest examples" in err
    )
    assert shop.Model.load("m").evaluate(data)["y"]["auc"] > 0.9
