"""The default model beside its peer: python -m benchmarks.accuracy FOLDER [NAME]...

Each data set is a folder with a `dataset.json`, which gives the `schema`, `root`,
`target`, `as` options, `metric` and `splits`. A split has `train` files and a `test`
file, and a score is over all the test files together.
"""

import argparse
import json
import logging
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.metrics import accuracy_score, roc_auc_score, root_mean_squared_error

from . import engineered
from .packages import compile_and_import

METRICS = {
    "accuracy": accuracy_score,
    "auc": roc_auc_score,
    "rmse": root_mean_squared_error,
}


class Run(NamedTuple):
    score: float
    # Of the processor, from the files to the predictions.
    seconds: float
    # The score of the model's network alone.
    network: float = np.nan


def run(folder: Path, seed: int) -> Run:
    logging.disable()
    about = json.loads((folder / "dataset.json").read_text())
    target, metric = about["target"], about["metric"]
    options = ["--root", about["root"], "--target", target]
    options += [f"--as={each}" for each in about["as"]]
    scores, sizes, seconds = [], [], 0.0
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, f"{folder.name}_{seed}")
        package: Any = compile_and_import(output, folder / about["schema"], *options)
        for split in about["splits"]:
            torch.manual_seed(seed)
            start, model = time.process_time(), package.Model()
            data = package.load([folder / name for name in split["train"]])
            model.fit(data, seed=seed, progress=False)
            model.predict(test := package.load(folder / split["test"]))
            seconds += time.process_time() - start
            own = model.evaluate(test)[target]
            scores.append([own[metric], own["parts"].get("network", own)[metric]])
            sizes.append(own["records"])
    power = 2 if metric == "rmse" else 1
    blend, network = np.average(np.power(scores, power), 0, sizes) ** (1 / power)
    return Run(blend, seconds, network)


def run_peer(folder: Path) -> Run:
    about = json.loads((folder / "dataset.json").read_text())
    schema, start = (folder / about["schema"], about["root"]), time.process_time()
    truth, guesses = [], list[Any]()
    for split in about["splits"]:
        *parts, test = (
            engineered.read(folder / name, *schema)
            for name in (*split["train"], split["test"])
        )
        truth += [each[about["target"]] for each in test]
        train = [each for part in parts for each in part]
        guesses.extend(engineered.predict(train, test, about))
    return Run(METRICS[about["metric"]](truth, guesses), time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2, help="fits at a time")
    arguments = parser.parse_args()
    found = sorted(each.parent for each in arguments.folder.glob("*/dataset.json"))
    folders = [arguments.folder / name for name in arguments.names] or found

    print("| data set | mean | lowest | highest | network | peer | s | peer's s |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    os.environ["OMP_NUM_THREADS"] = "1"
    context, seeds = multiprocessing.get_context("spawn"), range(arguments.seeds)
    with ProcessPoolExecutor(arguments.jobs, context) as pool:
        pending = {
            f: [pool.submit(run_peer, f), *(pool.submit(run, f, e) for e in seeds)]
            for f in folders
        }
        for folder, futures in pending.items():
            peer, *own = (each.result() for each in futures)
            mean = Run(*map(statistics.mean, zip(*own, strict=True)))
            scores = mean.score, min(own).score, max(own).score, mean.network
            cells = [f"{each:.4f}" for each in (*scores, peer.score)]
            cells += [f"{each.seconds:.0f}" for each in (mean, peer)]
            print(f"| {folder.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
