"""The README's train and predict, with no kernels compiled and then again."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from .timing import seconds

_ROUNDS = 3


def run(folder: str, cache: str, *commands: str) -> None:
    own = {"PYTHONPATH": str(Path(__file__).parents[1]), "NUMBA_CACHE_DIR": cache}
    # Both run from bytecode, as installed packages do.
    own |= {"PYTHONPYCACHEPREFIX": f"{folder}/bytecode", "PYTHONDONTWRITEBYTECODE": ""}
    for each in commands:
        command = [sys.executable, "-m", "generated.user", *each.split()]
        env = os.environ | own
        subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)


def main() -> None:
    train = "train users.pb -o m.safetensors --epochs 3"
    predict = "predict new.pb -m m.safetensors --keep id -o churn.jsonl"
    samples = "sample -n 2000 -o users.pb", "sample -n 500 --seed 1 -o new.pb"
    times = []
    with tempfile.TemporaryDirectory() as folder:
        run(folder, f"{folder}/samples", *samples, train, predict)
        for cache in (f"{folder}/{each // 2}" for each in range(2 * _ROUNDS)):
            times.append(seconds(lambda c=cache: run(folder, c, train, predict)))
    first, second = (statistics.median(times[each::2]) for each in (0, 1))
    print(f"{first:.1f} s, and then {second:.1f} s: {first / second:.2f} times as long")


if __name__ == "__main__":
    main()
