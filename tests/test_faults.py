"""Training that is killed, interrupted, short of disk, or diverging."""

import errno
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from generated import user

from .conftest import REPOSITORY, runtime, sample

TRAIN = "train", "users.pb", "-q", "--epochs", 3, "--batch-size", 64
LOOP = runtime(user, "tools.train.loop").Loop
OPTIMISER = runtime(user, "tools.train.optimiser").Optimiser


class Killed(BaseException):
    """Nothing catches it, so nothing is tidied or written on the way out."""


@pytest.fixture(autouse=True)
def ctrl_c_works():
    """A shell's background job inherits an ignored SIGINT, which Python leaves so."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def users(command):
    command(user, "sample", "-n", 400, "-o", "users.pb")


@pytest.fixture
def at_step(monkeypatch):
    """Do something after the optimiser's nth step, and save at every chance."""
    step, actions = OPTIMISER.step, {}
    monkeypatch.setattr(runtime(user, "tools.train.resuming"), "_MOST_TIME", 1e9)

    def watched(self):
        step(self)
        actions.pop(self.steps, lambda _: None)(self)

    monkeypatch.setattr(OPTIMISER, "step", watched)
    return actions.__setitem__


def kill(_):
    raise Killed


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ensemble", "sparse", "streamed"])
def test_resuming_gives_the_unbroken_runs_checkpoint(
    kind, users, command, at_step, monkeypatch
):
    options = {
        "ensemble": ["--members", 2, "--dropout", 0.1],
        "sparse": ["--members", 1],
        "streamed": ["--buffer", 1, "--epochs", 4],
    }[kind]
    if kind == "sparse":
        monkeypatch.setattr(runtime(user, "tools.train.optimiser"), "_LARGE", 50)
        monkeypatch.setattr(runtime(user, "leaves.text"), "FEW_VALUES", 0)
    if kind == "streamed":
        monkeypatch.setattr(runtime(user, "tools.train.survey"), "_FEWEST", 20)
        records = user.load("users.pb").to_records()
        with open("users.pb", "wb") as stream:
            padded = [each | {"id": "x" * 11_000} for each in records]
            user.loader.reader.write(padded, stream, False)
    train = *TRAIN, *options
    command(user, *train, "-o", "whole")

    # Within the first epoch, at its last step, and within a later one.
    for step in (3, 7, 16):
        at_step(step, kill)
        with pytest.raises(Killed):
            command(user, *train, "-o", "broken", "--save-every", 0, "--resume")
    assert not Path("broken").exists()
    code, _, printed = command(user, *train, "-o", "broken", "--resume")

    assert code == 0
    assert re.search("Resuming in epoch [23]", printed)
    assert ("Streaming" in printed) == (kind == "streamed")
    assert Path("broken").read_bytes() == Path("whole").read_bytes()
    assert not Path("broken.resume").exists()


@pytest.mark.slow
def test_a_process_that_is_killed_can_be_resumed(users, command, tmp_path):
    train = *TRAIN, "--epochs", 6, "--members", 2, "--save-every", 0
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    process = subprocess.Popen(
        [sys.executable, "-m", "generated.user", *map(str, train), "-o", "broken"],
        env=os.environ | threads | {"PYTHONPATH": str(REPOSITORY)},
    )
    while not Path("broken.resume").exists() and process.poll() is None:
        time.sleep(0.005)
    process.kill()

    assert process.wait() == -signal.SIGKILL
    assert "Resuming" in command(user, *train, "-o", "broken", "--resume")[2]
    command(user, *train, "-o", "whole")
    assert Path("broken").read_bytes() == Path("whole").read_bytes()


@pytest.mark.slow
def test_the_state_is_a_checkpoint_and_fits_only_its_own_run(users, command, at_step):
    train = *TRAIN, "-o", "m", "--members", 1, "--save-every", 0
    at_step(9, kill)
    with pytest.raises(Killed):
        command(user, *train)
    command(user, "sample", "-n", 400, "--seed", 1, "-o", "others.pb")
    saved = Path("m.resume").read_bytes()
    records = user.load("users.pb").to_records()
    labels = [each["churned"] for each in reversed(records)]
    with open("relabelled.pb", "wb") as stream:
        changed = [
            each | {"churned": y} for each, y in zip(records, labels, strict=True)
        ]
        user.loader.reader.write(changed, stream, False)

    assert command(user, "evaluate", "users.pb", "-m", "m.resume")[0] == 0
    for changed in (
        [*train, "--seed", 1],
        [*train, "--epochs", 4],
        ["train", "others.pb", *train[2:]],
        ["train", "relabelled.pb", *train[2:]],
    ):
        code, _, printed = command(user, *changed, "--resume")
        assert code == 2
        assert "m.resume: saved by a run with other data" in printed
    assert Path("m.resume").read_bytes() == saved
    assert "warning: starting afresh" in command(user, *train)[2]


@pytest.mark.slow
def test_ctrl_c_keeps_the_best_model_and_can_be_resumed(users, command, at_step):
    train = *TRAIN, "--members", 1
    command(user, *train, "-o", "whole")
    at_step(15, lambda _: signal.raise_signal(signal.SIGINT))

    code, _, printed = command(user, *train, "-o", "m")

    assert code == 130
    assert "Interrupted; kept epoch 3 of 3" in printed
    scores = user.Model.load("m").evaluate(user.load("users.pb"))["churned"]
    assert scores["log_loss"] < scores["baseline"]["log_loss"]
    command(user, *train, "-o", "m", "--resume")
    assert Path("m").read_bytes() == Path("whole").read_bytes()


def test_ctrl_c_passes_over_later_weights_that_are_worse(at_step):
    data, model = sample(user, 400), user.Model(user.Config(members=1))

    def spoil(optimiser):
        for each in (*optimiser._weights, *optimiser.means):
            each.zero_()
        signal.raise_signal(signal.SIGINT)

    at_step(38, spoil)
    with pytest.raises(KeyboardInterrupt):
        model.fit(data, epochs=9, progress=False)

    assert model.evaluate(data)["churned"]["auc"] > 0.8
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.slow
def test_a_full_disk_damages_nothing(users, command, at_step, monkeypatch):
    train = *TRAIN, "-o", "m", "--members", 1, "--save-every", 0
    command(user, *train, "--seed", 1)
    before = Path("m").read_bytes()

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    at_step(5, lambda _: monkeypatch.setattr(os, "fsync", full))
    code, _, printed = command(user, *train)
    monkeypatch.setattr(os, "fsync", lambda _: None)

    assert code == 2
    assert "warning: m.resume: no space left on device; training goes on" in printed
    assert "error: m: no space left on device" in printed
    assert Path("m").read_bytes() == before
    assert sorted(os.listdir()) == ["m", "m.resume", "users.pb"]
    assert "after its step 4." in command(user, *train, "--resume")[2]


def test_a_loss_that_turns_nan_stops_within_the_epoch(users, command, at_step):
    at_step(2, lambda optimiser: [each.fill_(torch.nan) for each in optimiser._weights])
    at_step(40, kill)

    code, _, printed = command(
        user, *TRAIN, "-o", "m", "--members", 1, "--batch-size", 2
    )

    assert code == 2
    assert "error: the loss became nan in epoch 1" in printed
    assert os.listdir() == ["users.pb"]


def test_ctrl_c_leaves_an_earlier_model_alone(users, command, at_step):
    Path("m").write_bytes(b"earlier")
    at_step(2, lambda _: signal.raise_signal(signal.SIGINT))

    _, _, printed = command(user, *TRAIN, "-o", "m", "--members", 1)

    assert "Wrote m.interrupted." in printed
    assert Path("m").read_bytes() == b"earlier"
    assert user.Model.load("m.interrupted").training_state.is_fitted


def test_a_run_resumes_from_a_url(users, command, at_step):
    train = (
        *TRAIN,
        "-o",
        "memory://runs/m",
        "--members",
        1,
        "--save-every",
        0,
        "--resume",
    )
    at_step(5, kill)
    with pytest.raises(Killed):
        command(user, *train)

    assert "Resuming in epoch 1" in command(user, *train)[2]
    assert not runtime(user, "tools.connect.remote").exists("memory://runs/m.resume")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's mappings")
def test_a_checkpoint_that_was_read_is_not_left_mapped(tmp_path):
    """Windows could not replace it then, as `--resume` does with its state file."""
    user.Model().save(path := tmp_path / "state")

    _, tensors = runtime(user, "checkpoint").read(path)

    assert tensors
    assert str(path) not in Path("/proc/self/maps").read_text()
