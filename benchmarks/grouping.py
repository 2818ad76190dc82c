"""Peak memory of `--group-by`, for each event and as a multiple of its wire size.

    python -m benchmarks.grouping [--customers SMALL LARGE]

Each job runs in a new process at both sizes. The difference leaves out what Python,
torch and the kernels take whatever the data. Linux only.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_LOAD = "from generated.event import load; load('events.pb')"
_COMMAND = "-m generated.event {} events.pb --labels labels.csv --cutoff as_of"
_JOBS = {
    "load": ["-c", _LOAD],
    "train": f"{_COMMAND.format('train')} --label churned -o m --epochs 1 -q".split(),
    "predict": f"{_COMMAND.format('predict')} -m m -o out.jsonl".split(),
}
_TO_WIRE = """
import glob, json
from generated.event.loader import reader
lines = (line for name in sorted(glob.glob('events-*')) for line in open(name))
with open('events.pb', 'wb') as file:
    reader.write(map(json.loads, lines), file, False)
"""


def peak(folder: Path, *arguments: str) -> int:
    """The most bytes that a Python process has resident."""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, *arguments]
    child = subprocess.Popen(command, cwd=folder, env=environment)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return usage.ru_maxrss * 1024


def measure(customers: int) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        peak(folder, "-m", "benchmarks.churn", ".", "--customers", str(customers))
        peak(folder, "-c", _TO_WIRE)
        events = sum(f.read_bytes().count(b"\n") for f in folder.glob("events-*"))
        sizes = {"events": events, "wire": (folder / "events.pb").stat().st_size}
        return sizes | {job: peak(folder, *each) for job, each in _JOBS.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--customers", type=int, nargs=2, default=[30_000, 120_000])
    # The first run may compile the kernels, which takes memory of its own.
    measure(100)
    small, large = map(measure, parser.parse_args().customers)
    more = {name: large[name] - small[name] for name in large}
    print(f"{small['events']:,} and {large['events']:,} events")
    for name in ("wire", *_JOBS):
        print(
            f"{name:8}{small[name] / 1e6:6.0f} MB{large[name] / 1e6:6.0f} MB"
            f"{more[name] / more['events']:6.0f} bytes an event"
            f"{more[name] / more['wire']:6.1f} x wire"
        )


if __name__ == "__main__":
    main()
