"""The default model's scores: python -m benchmarks.accuracy FOLDER [NAME]... [--seeds].

Each data set is a folder with a `dataset.json`, which gives the `schema`, `root`,
`target`, `as` options, `metric` and `splits`. A split has `train` files and a `test`
file, and a score is over all the test files together.
"""

import argparse
import json
import logging
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .packages import compile_and_import


class Run(NamedTuple):
    score: float
    slowest_fit: float


def run(folder: Path, seed: int) -> Run:
    """Every split of one data set, on one thread."""
    torch.set_num_threads(1)
    logging.disable()
    about = json.loads((folder / "dataset.json").read_text())
    target, metric = about["target"], about["metric"]
    options = ["--root", about["root"], "--target", target]
    options += [f"--as={each}" for each in about["as"]]
    total, count, slowest = 0.0, 0, 0.0
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, f"{folder.name}_{seed}")
        package: Any = compile_and_import(output, folder / about["schema"], *options)
        for split in about["splits"]:
            data = package.load([folder / name for name in split["train"]])
            torch.manual_seed(seed)
            model, start = package.Model(), time.process_time()
            model.fit(data, seed=seed, progress=False)
            slowest = max(slowest, time.process_time() - start)
            scores = model.evaluate(package.load(folder / split["test"]))[target]
            power = 2 if metric == "rmse" else 1
            total += scores[metric] ** power * scores["records"]
            count += scores["records"]
    return Run((total / count) ** (1 / power), slowest)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2, help="fits at a time")
    arguments = parser.parse_args()
    found = sorted(each.parent for each in arguments.folder.glob("*/dataset.json"))
    folders = [arguments.folder / name for name in arguments.names] or found

    print("| data set | mean | lowest | highest | slowest fit, s |")
    print("|---|--:|--:|--:|--:|")
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(arguments.jobs, context) as pool:
        seeds = range(arguments.seeds)
        pending = {f: [pool.submit(run, f, seed) for seed in seeds] for f in folders}
        for folder, futures in pending.items():
            scores, times = zip(*(each.result() for each in futures), strict=True)
            figures = statistics.mean(scores), min(scores), max(scores)
            cells = " | ".join(f"{each:.3f}" for each in figures)
            print(f"| {folder.name} | {cells} | {max(times):.0f} |", flush=True)


if __name__ == "__main__":
    main()
