"""Peak memory and time of groups, joins and label tables, for ten times the events.

    python -m benchmarks.grouping [--events SMALL LARGE] [--jobs ...] [--packages ...]

The events are in no order, and come 8.5 to a customer. Each customer has a row in the
label table. Each job runs in a new process, on one thread, with default settings but
for one epoch. Linux only.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

_ROOT = Path(__file__).parents[1]
_START, _DAY, _AT_ONCE = 1_735_689_600, 86_400, 500_000
_CUSTOMER = "message Customer { string customer_id = 1; bool is_member = 2; }"
_PACKAGES = {
    "groups": "event.proto --group-by customer_id --time at",
    "joins": "customer.proto --join events=event.proto:customer_id --time events.at",
}
_DATA = {"groups": "events.pb", "joins": "customers.pb --with events=events.pb"}
_TABLE = "--labels labels.csv --cutoff as_of"
_JOBS = {
    "train": f"train {{}} {_TABLE} --label churned --epochs 1 -q -o m",
    "evaluate": "evaluate {} --labels labels.csv -m ../m",
    "predict": "predict {} --cutoff 2025-06-01 -m ../m -o /dev/null",
    "embed": "embed {} --cutoff 2025-06-01 -m ../m -o out.parquet",
}


def _keyed(customers: np.ndarray, *rest: object) -> bytes:
    """Length-delimited messages of one size, whose field 1 is a key of 8 digits."""
    digits = [48 + customers // 10**power % 10 for power in range(7, -1, -1)]
    columns = np.broadcast_arrays(10 + len(rest), 0x0A, 8, *digits, *rest)
    return np.stack(columns, axis=1).astype(np.uint8).tobytes()


def write(folder: Path, events: int) -> None:
    """Those who churn, the odd ones, complain more."""
    rng, customers = np.random.default_rng(0), round(events / 8.5)
    with (folder / "events.pb").open("wb") as file:
        for start in range(0, events, _AT_ONCE):
            size = min(_AT_ONCE, events - start)
            owners = rng.integers(customers, size=size)
            times = _START + rng.integers(180 * _DAY, size=size)
            seconds = [times >> 7 * n & 127 | 128 * (n < 4) for n in range(5)]
            actions = 1 + (rng.random(size) < 0.2 + 0.3 * (owners % 2))
            amounts = (
                rng.lognormal(3, 0.6, size).astype("<f4").view("u1").reshape(-1, 4)
            )
            file.write(
                _keyed(owners, 0x12, 6, 8, *seconds, 0x18, actions, 0x25, *amounts.T)
            )
    with (
        (folder / "customers.pb").open("wb") as file,
        (folder / "labels.csv").open("w") as table,
    ):
        table.write("customer_id,as_of,churned\n")
        for start in range(0, customers, _AT_ONCE):
            own = start + rng.permutation(min(_AT_ONCE, customers - start))
            file.write(_keyed(own, 0x10, own % 3 == 0))
            table.writelines(
                f"{n:08},2025-05-{n % 28 + 1:02},{n % 2}\n" for n in own.tolist()
            )


def run(folder: Path, imports: Path, *arguments: str) -> tuple[float, float]:
    """The most megabytes that a Python process has resident, and its seconds."""
    paths = os.pathsep.join(map(str, (_ROOT, imports)))
    start, command = time.perf_counter(), [sys.executable, *arguments]
    with tempfile.TemporaryFile("w+") as said:
        environment = os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1"}
        child = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=said, stderr=said
        )
        _, status, usage = os.wait4(child.pid, 0)
        said.seek(0)
        if status:
            raise RuntimeError(said.read())
    return usage.ru_maxrss * 1024 / 1e6, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--events", type=int, nargs=2, default=[2_000_000, 20_000_000])
    parser.add_argument("--jobs", nargs="+", choices=_JOBS, default=[*_JOBS])
    parser.add_argument(
        "--packages", nargs="+", choices=_PACKAGES, default=[*_PACKAGES]
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        (top / "event.proto").write_text((_ROOT / "schemas/event.proto").read_text())
        (top / "customer.proto").write_text(f'syntax = "proto3";\n{_CUSTOMER}')
        folders = [top / str(each) for each in (20_000, *arguments.events)]
        for folder in folders:
            folder.mkdir()
            # In a process of its own, as a child starts with its parent's peak.
            code = f"from benchmarks.grouping import *; write(Path(), {folder.name})"
            run(folder, top, "-c", code)
        print("| examples | command | MB | MB | ratio | s | s | ratio |")
        print("|---|---|--:|--:|--:|--:|--:|--:|")
        for package in arguments.packages:
            words = f"compile {_PACKAGES[package]} --name {package} -o built"
            run(top, top, "-m", "schemac", *words.split())

            def measure(
                job: str, folder: Path, package: str = package
            ) -> tuple[float, float]:
                words = _JOBS[job].format(_DATA[package]).split()
                return run(folder, top, "-m", f"built.{package}", *words)

            # One model scores both sizes. Training it also compiles the kernels.
            measure("train", folders[0])
            (folders[0] / "m").replace(top / "m")
            measure("predict", folders[0])
            for job in arguments.jobs:
                small, large = (measure(job, each) for each in folders[1:])
                cells = [
                    f"{a:,.0f} | {b:,.0f} | {b / a:.2f}"
                    for a, b in zip(small, large, strict=True)
                ]
                print(f"| {package} | {job} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
