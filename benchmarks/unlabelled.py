"""What pretraining gives on the data sets in a folder, with each peer beside it."""

import argparse
import logging
import multiprocessing
import os
import tempfile
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from . import corruption, flattened
from .tasks import Task

_NEIGHBOURS, _LABELS, _DRAWS, _SPOILED = 10, 200, 3, 600
_OTHERS = "cve_triage", "cora", "recipes", "clothing_reviews", "hotel_cancel"
_ANOMALIES = (
    "hdfs_sessions",
    "f1_dnf",
    "loan_process",
    "online_retail",
    *_OTHERS,
    "santander",
)
_HEADINGS = {
    "anomalies": (
        "schemac",
        "Isolation Forest",
        "neighbours",
        "scaled",
        "above 0.99",
        "s",
    ),
    "corruption": ("all", *corruption.KINDS),
    "neighbours": ("schemac", "TF-IDF", "by path", "s"),
    "labels": ("pretrained", "scratch", "network: pretrained", "scratch"),
}
Rows = Iterator[tuple[str, list[float]]]


def _pretrained(task: Task, seed: int) -> tuple[Any, int]:
    start = time.process_time()
    torch.manual_seed(seed)
    model = task.package.Model()
    model.pretrain(task.train.batch, seed=seed, progress=False)
    return model.eval(), round(time.process_time() - start)


def anomalies(task: Task, seed: int) -> Rows:
    task = task.thinned()
    (model, seconds), (_, _, train, test) = _pretrained(task, seed), task
    own = np.array([row["anomaly_score"] for row in model.anomalies(test.batch)])
    peers = flattened.anomaly_scores(train.records, test.records, task.codes)
    areas = [roc_auc_score(test.labels, each) for each in (own, *peers.values())]
    yield "anomalies", [*areas, (own[~test.labels] > 0.99).mean(), seconds]
    yield "corruption", _named(task, model)


def _named(task: Task, model: Any) -> list[float]:
    """How often a spoiled field is among the reasons: in all, and for each kind."""
    schema, records = model.schema, task.test.batch[:_SPOILED].to_records()
    enums = [f for f in schema.fields if f.scalar and f.scalar.meaning == "enum"]
    unread = [task.about["target"], *model.training_state.left_out]
    spoiled = list(
        corruption.spoil(records, task.codes, {f.name for f in enums}, unread)
    )
    rows = model.anomalies(task.package.load([each.record for each in spoiled]))
    hits = np.array([*map(corruption.is_named, spoiled, rows)])
    kinds = np.array([each.kind for each in spoiled])
    by_kind = (hits[kinds == each] for each in corruption.KINDS)
    return [each.mean() if len(each) else np.nan for each in (hits, *by_kind)]


def embeddings(task: Task, seed: int) -> Rows:
    (model, seconds), (_, _, train, test) = _pretrained(task, seed), task
    rows = model.neighbours(test.batch, train.batch, _NEIGHBOURS)
    own = [[each["index"] for each in row["neighbours"]] for row in rows]
    peers = flattened.nearest(train.records, test.records, task.codes, _NEIGHBOURS)
    same = (train.labels[e] == test.labels[:, None] for e in (own, *peers.values()))
    yield "neighbours", [*map(np.mean, same), seconds]
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "base.safetensors"))
        draws = [_few_labels(task, path, draw) for draw in range(_DRAWS)]
    yield "labels", np.mean(draws, axis=0).tolist()


def _few_labels(task: Task, base: Path, draw: int) -> list[float]:
    few, scores = task.train.batch[draw * _LABELS : (draw + 1) * _LABELS], []
    torch.manual_seed(draw)
    for model in (task.package.Model.load(base), task.package.Model()):
        model.fit(few, seed=draw, progress=False)
        for _ in range(2):
            (own,) = model.evaluate(task.test.batch).values()
            scores.append(own[task.about["metric"]])
            model.blend = type(model.blend)()
    return scores[::2] + scores[1::2]


def run(job: Any, folder: Path, arguments: argparse.Namespace) -> list[tuple[str, str]]:
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        task = Task.of(folder, Path(scratch), arguments.validation, arguments.most)
        rows = list(job(task, arguments.seed))
    texts = [[str(e) if type(e) is int else f"{e:.3f}" for e in row] for _, row in rows]
    return [
        (table, f"| {folder.name} | {' | '.join(cells)} |")
        for (table, _), cells in zip(rows, texts, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="default: those in the docs")
    parser.add_argument("--only", choices=["anomalies", "embeddings"])
    parser.add_argument("--most", type=int, default=20_000, help="training records")
    parser.add_argument("--validation", action="store_true", help="spare the test part")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time")
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(arguments.jobs, context, max_tasks_per_child=1) as pool:
        pending = [
            pool.submit(run, job, arguments.folder / name, arguments)
            for job, usual in ((embeddings, _OTHERS), (anomalies, _ANOMALIES))
            if arguments.only in (None, job.__name__)
            for name in arguments.names or usual
        ]
        rows = [row for each in pending for row in each.result()]
    for table, headings in _HEADINGS.items():
        if own := [text for name, text in rows if name == table]:
            print(
                f"| {table} | {' | '.join(headings)} |",
                "|---|" + "--:|" * len(headings),
                *own,
                "",
                sep="\n",
            )


if __name__ == "__main__":
    main()
