import json

import pytest

from .conftest import python

KERNELS = "protobuf", "avro", "json"


@pytest.mark.parametrize(
    ("name", "count"),
    [
        *((name, 2000) for name in KERNELS[:2]),
        *(pytest.param(name, 10_000, marks=pytest.mark.slow) for name in KERNELS),
        *(pytest.param(name, 1_000_000, marks=pytest.mark.fuzz) for name in KERNELS),
    ],
)
def test_mutated_input_agrees_with_the_reference(name, count):
    done = python("-m", "tests.fuzz", name, count, env={"NUMBA_BOUNDSCHECK": "1"})

    assert done.returncode == 0, done.stdout + done.stderr
    verdicts = json.loads(done.stdout)
    assert sum(verdicts.values()) >= count
    assert min(verdicts["same record"], verdicts["both refuse"]) > count / 20
