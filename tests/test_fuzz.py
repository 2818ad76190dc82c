import json

import pytest

from .conftest import python


@pytest.mark.parametrize(
    "name", ["protobuf", "avro", pytest.param("json", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    "count",
    [
        2000,
        pytest.param(10_000, marks=pytest.mark.slow),
        pytest.param(1_000_000, marks=pytest.mark.fuzz),
    ],
)
def test_mutated_input_agrees_with_the_reference(name, count):
    done = python("-m", "tests.fuzz", name, count, env={"NUMBA_BOUNDSCHECK": "1"})

    assert done.returncode == 0, done.stdout + done.stderr
    verdicts = json.loads(done.stdout)
    assert sum(verdicts.values()) >= count
    assert min(verdicts["same record"], verdicts["both refuse"]) > count / 20
