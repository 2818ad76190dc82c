"""Scores from raw tables, by commands alone: python -m benchmarks.related FOLDER

FOLDER holds data sets as for `benchmarks.accuracy`. Their `tables/` have Parquet files,
of which labels.parquet has a `split` column. Only the test rows are split off here,
and for the frozen score, the rows after the first test cutoff are removed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

# The table of examples, the key, and the length of a label's window.
_SETS = {
    "f1_dnf": ("drivers", "driver_id", "30d"),
    "loan_process": ("cases", "case_id", "30d"),
}


def run(folder: Path, *words: object) -> str:
    command = [sys.executable, "-m", *map(str, words)]
    done = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def score(data: Path, folder: Path, seeds: int) -> None:
    (root, key, horizon), tables = _SETS[data.name], data / "tables"
    label = json.loads((data / "dataset.json").read_text())["target"]
    labels = pd.read_parquet(tables / "labels.parquet")
    for split, rows in labels.groupby("split"):
        rows.to_parquet(folder / f"{split}.parquet")
    first = labels.cutoff[labels.split == "test"].min()
    others = sorted(p for p in tables.iterdir() if p.stem not in (root, "labels"))
    for path in others:
        rows = pd.read_parquet(path)
        rows[rows.time <= first].to_parquet(folder / path.name)

    own = tables / f"{root}.parquet"
    joins = [f"--join={each.stem}={each}:{key}" for each in others]
    run(
        folder,
        "schemac",
        "compile",
        own,
        *joins,
        *(f"--time={e.stem}.time" for e in others),
    )
    live = [own, *(f"--with={each.stem}={each}" for each in others)]
    frozen = [own, *(f"--with={each.stem}={each.name}" for each in others)]

    def auc(*words: object) -> float:
        words = "evaluate", *words, "--labels=test.parquet", "-m", "m", "--json"
        return json.loads(run(folder, f"generated.{root}", *words))[label]["auc"]

    scores: dict[str, list[float]] = {}
    table = "--labels=train.parquet", "--cutoff=cutoff", f"--label={label}", "-o", "m"
    for seed in range(seeds):
        train = f"generated.{root}", "train", *live, *table, f"--seed={seed}"
        run(folder, *train)
        found = {"default": auc(*live)}
        if data.name == "f1_dnf":
            found["frozen at the first test cutoff"] = auc(*frozen)
            run(folder, *train, f"--horizon={horizon}")
            found["with earlier labels"] = auc(*live, "--past-labels=train.parquet")
        for name, value in found.items():
            scores.setdefault(name, []).append(value)
    for name, values in scores.items():
        span = f"{min(values):.4f} to {max(values):.4f}"
        print(
            f"| {data.name} | {name} | {statistics.mean(values):.4f} | {span} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for name in _SETS:
        with tempfile.TemporaryDirectory() as folder:
            score(arguments.folder.resolve() / name, Path(folder), arguments.seeds)


if __name__ == "__main__":
    main()
