"""Peak memory on small and large data: python -m benchmarks.streaming [MEGABYTES]...

The data is the shop's. One part is generated, and then repeated to make up the size.
Each command runs in a process of its own, with its default settings and one epoch.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from schemac.compiler.cli import main as schemac

from . import shapes

_PART = 20_000


def measure(folder: Path, *command: object) -> str:
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", *map(str, command)],
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return f"{usage.ru_maxrss / 1024:,.0f} MB, {time.perf_counter() - start:,.0f} s"


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shape = shapes.write("shop", folder, _PART, seed=0)
        # Not imported here, as a child's peak starts from its parent's size.
        schemac(
            [
                "compile",
                str(shape.proto_schema),
                "--target",
                shapes.TARGET,
                "--name",
                "shop",
                "-o",
                str(folder / "compiled"),
            ]
        )
        package = "compiled.shop"
        part, model = shape.delimited.read_bytes(), "model.safetensors"
        commands = {
            "train": ("-o", model, "--epochs", 1, "--quiet"),
            "evaluate": ("-m", model),
            "predict": ("-m", model, "-o", "out.jsonl"),
        }
        # This compiles the kernels, which takes memory of its own.
        for command, arguments in commands.items():
            measure(folder, package, command, shape.delimited, *arguments)
        print(f"| file | records | {' | '.join(commands)} |\n|--:|--:|--:|--:|--:|")
        for megabytes in map(int, sys.argv[1:] or (200, 2000)):
            copies = round(megabytes * 10**6 / len(part))
            with (folder / "data.pb").open("wb") as stream:
                stream.writelines([part] * copies)
            cells = [
                measure(folder, package, command, "data.pb", *arguments)
                for command, arguments in commands.items()
            ]
            size = f"{copies * len(part) / 10**6:,.0f} MB | {copies * _PART:,}"
            print(f"| {size} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
