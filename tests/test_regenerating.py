"""Compiling over an earlier output: nothing is lost, and nothing is left broken."""

import difflib
import json
import os
import signal
from pathlib import Path

import pytest

from schemac.compiler.render import files

from .conftest import record
from .test_compile import snapshot


def write_schema(**more):
    schema = record("User", id="int", home=record("Place", zip="int"), **more)
    Path("user.avsc").write_text(json.dumps(schema))


@pytest.fixture
def compiled(schemac):
    write_schema()
    assert schemac("compile", "user.avsc")[0] == 0
    return snapshot("generated")


def upgrade(monkeypatch):
    """Make the compiler's runtime another, with one file changed and one gone."""
    shared_files = files._shared_files

    def upgraded(names):
        shared = shared_files(names)
        shared["_runtime/jit.py"] += "NEW = 1\n"
        del shared["_runtime/testing.py"]
        return shared

    monkeypatch.setattr(files, "_shared_files", upgraded)


def test_a_new_field_changes_a_few_lines_and_touches_no_other_file(schemac, compiled):
    times = {name: os.stat(f"generated/{name}").st_mtime_ns for name in compiled}
    write_schema(age="int")

    schemac("compile", "user.avsc")

    touched = [n for n in times if os.stat(f"generated/{n}").st_mtime_ns != times[n]]
    assert sorted(touched) == [
        "user/description.json",
        "user/loader.py",
        "user/model.py",
        "user/schema.avsc",
    ]
    for name in touched:
        old, new = compiled[name].decode(), Path("generated", name).read_text()
        lines = difflib.ndiff(old.splitlines(), new.splitlines())
        assert sum(line[0] == "+" for line in lines) <= 9


def test_an_edited_file_takes_force(schemac, compiled):
    edited = ["_runtime/jit.py", "user/model.py", "user/schema.avsc"]
    for name in edited:
        Path("generated", name).write_bytes(compiled[name] + b" ")
    Path("generated/user/mine.py").write_bytes(compiled["user/model.py"])
    before = snapshot("generated")

    code, _, err = schemac("compile", "user.avsc")

    assert (code, snapshot("generated")) == (2, before)
    assert [
        line.split(":1:1: this file was edited")[0] for line in err.splitlines()
    ] == [f"generated/{name}" for name in edited]
    assert schemac("compile", "user.avsc", "--force")[0] == 0
    assert snapshot("generated") == compiled | {
        "user/mine.py": compiled["user/model.py"]
    }


def test_windows_line_endings_are_no_edit(schemac, compiled):
    for name, content in compiled.items():
        Path("generated", name).write_bytes(content.replace(b"\n", b"\r\n"))
    write_schema(age="int")

    assert "4 files changed" in schemac("compile", "user.avsc")[1]


@pytest.mark.parametrize(
    ("call", "failure", "expected"),
    [
        ("fsync", OSError(28, "No space left on device"), 2),
        ("replace", KeyboardInterrupt(), 130),
    ],
)
def test_a_failed_run_changes_nothing(
    schemac, compiled, monkeypatch, call, failure, expected
):
    upgrade(monkeypatch)
    write_schema(age="int")
    real, calls = getattr(os, call), []

    def fail_once(*arguments):
        calls.append(arguments)
        if len(calls) == 4:
            raise failure
        real(*arguments)

    monkeypatch.setattr(os, call, fail_once)

    assert schemac("compile", "user.avsc")[0] == expected
    assert snapshot("generated") == compiled


def test_signals_wait_while_files_are_moved(schemac, monkeypatch):
    write_schema()
    real, masks = os.replace, []

    def replace(*arguments):
        masks.append(signal.pthread_sigmask(signal.SIG_BLOCK, []))
        real(*arguments)

    monkeypatch.setattr(os, "replace", replace)
    schemac("compile", "user.avsc")

    assert masks
    assert all(signal.SIGTERM in each for each in masks)
    assert signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [])


def test_a_new_runtime_needs_every_sibling(schemac, compiled, monkeypatch):
    Path("shop.avsc").write_text(json.dumps(record("Shop", id="int")))
    Path("generated/_runtime/jit.py").write_bytes(compiled["_runtime/jit.py"] + b" ")
    assert schemac("compile", "shop.avsc", "--force")[0] == 0
    before = snapshot("generated")
    upgrade(monkeypatch)

    code, _, err = schemac("compile", "shop.avsc", "--force")

    assert (code, snapshot("generated")) == (2, before)
    assert (
        "delete generated/user and then make it again (schemac compile user.avsc)"
        in err
    )
    code, out, _ = schemac("compile", "shop.avsc", "user.avsc", "--check")
    assert (code, "left over: generated/_runtime/testing.py\n" in out) == (1, True)
    assert schemac("compile", "shop.avsc", "user.avsc")[0] == 0
    assert not Path("generated/_runtime/testing.py").exists()


def test_it_says_what_differs_from_last_time(schemac):
    write_schema()
    options = ["--target", "big=id > 3", "--exclude", "home.zip"]
    assert schemac("compile", "user.avsc", *options)[2] == ""

    assert schemac("compile", "user.avsc", *options[2:])[2] == (
        "warning: generated/user is now compiled without --target 'big=id > 3', "
        "unlike last time\n"
    )
    err = schemac("compile", "user.avsc", "--root", "Place")[2]
    assert "generated/user had the root User, and now Place\n" in err
