"""The kernels are compiled once, and still run where nothing can be cached."""

import shutil

import pytest

from .conftest import REPOSITORY, python

SCRIPT = (
    "from {}._runtime.data.columns import Strings; print(Strings.of([b'a']).hashes())"
)


@pytest.mark.slow
def test_the_cache_outlives_a_rename(tmp_path):
    env = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    shutil.copytree(REPOSITORY / "generated", tmp_path / "moved")

    first = python("-c", SCRIPT.format("generated"), env=env)
    second = python("-c", SCRIPT.format("moved"), env=env, cwd=tmp_path)

    assert "Compiling kernels" in first.stderr
    assert (second.stdout, second.stderr) == (first.stdout, "")


@pytest.mark.slow
def test_kernels_run_without_a_cache_folder(tmp_path):
    shutil.copytree(
        REPOSITORY / "generated",
        tmp_path / "app",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    # Files where folders are needed stop even the superuser from writing.
    (tmp_path / "file").touch()
    (tmp_path / "app/_runtime/kernels/__pycache__").touch()
    env = dict.fromkeys(
        ["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], str(tmp_path / "file")
    )

    done = python("-c", SCRIPT.format("app"), env=env, cwd=tmp_path)

    assert done.stdout == python("-c", SCRIPT.format("generated")).stdout != ""
