"""Groups, joins and label tables that do not fit in memory, against those that do."""

import json
import logging
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from generated import event

from .conftest import record, runtime, slow_but
from .related import TIME, cutoffs, day, shop, tables
from .test_forecast import CHURN, events


@pytest.fixture
def spilling(monkeypatch, tmp_path):
    """Makes a package's partitions tiny, and gives the number of each that is made."""
    (tmp_path / "spilled").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "spilled"))

    def patch(package, size=4000):
        module, seen = runtime(package, "tools.partition.partitions"), []
        assemble = module.assemble
        monkeypatch.setattr(module, "PARTITION_BYTES", size)
        monkeypatch.setattr(module, "_LOT_ROWS", 200)
        monkeypatch.setattr(
            module, "assemble", lambda *e: seen.append(e[3]) or assemble(*e)
        )
        return seen

    yield patch
    assert not [*(tmp_path / "spilled").iterdir()]


def observed(caplog, read):
    """The examples, their facts, and all that is said on the way."""
    caplog.clear()
    with warnings.catch_warnings(record=True) as caught, caplog.at_level(logging.INFO):
        warnings.simplefilter("always")
        batches = list(read())
    facts = {
        name: str([e for batch in batches for e in batch.examples.facts[name].tolist()])
        for name in batches[0].examples.facts
    }
    said = sorted([*caplog.messages, *(str(each.message) for each in caught)])
    return [e for batch in batches for e in batch.to_records()], facts, said


def assert_same(caplog, package, seen, source, **options):
    whole = observed(caplog, lambda: [package.load(source, **options)])

    assert observed(caplog, lambda: package.stream(source, 17, **options)) == whole
    assert len(seen) > 2 and whole[0]


@pytest.mark.parametrize("seed", slow_but([0], range(6)))
@pytest.mark.parametrize("kind", ["plain", "table", "forecast"])
def test_joins_in_partitions_are_those_in_memory(build, spilling, caplog, seed, kind):
    # With few reviews they stay whole, and with many they are divided too.
    customers, others = tables(seed, 40, 300, 30, [200, 10][seed % 2])
    options = {
        "plain": {"where": "orders"},
        "table": {"labels": cutoffs(seed, customers), "cutoff": "as_of", "label": "y", "horizon": "9d"},
        "forecast": {"forecast": "y=sum(orders.total)", "horizon": "20d"},
    }[kind]  # fmt: skip
    package = shop(build)

    assert_same(caplog, package, spilling(package), customers, joins=others, **options)


@pytest.mark.parametrize(
    "options", [{}, {"cutoff": day(30)}, CHURN, {"where": "amount>20"}]
)
def test_groups_in_partitions_are_those_in_memory(spilling, caplog, options):
    rows = [*events(), {"at": day(3)}, {"customer_id": "c1"}]

    assert_same(caplog, event, spilling(event), rows, **options)


def test_a_label_table_is_read_alike_in_every_partition(
    build, spilling, caplog, tmp_path
):
    package = build.proto("message M { string id = 1; float x = 2; }")
    rows = [{"id": f"{n:04}", "x": n} for n in range(400)]
    # One cell shows what the commas are, and the keys have lost their zeros.
    cells = [f"{n};1,{n:03}" for n in range(5, 420)] + ["1;2,5", "9;1,009", "10;7"]
    (path := tmp_path / "labels.csv").write_text("\n".join(["id;y", *cells]))
    options = {"labels": path, "key": "id", "label": "y"}

    assert_same(caplog, package, spilling(package), rows, **options)

    with warnings.catch_warnings(action="ignore"):
        head = package.Model().calibrate(package.load(rows, **options)).heads[0]
        last = list(package.stream(rows, 50, **options))[-1]
    assert head.labels(last.examples).values.tolist() == pytest.approx(
        np.arange(1350, 1400) / 1000
    )


def test_spilled_files_are_removed_after_a_failure_or_an_early_stop(spilling):
    spilling(event)
    table = pd.DataFrame({"customer_id": ["c1", "c2"], "y": [0, 1]})

    with pytest.raises(event.DataError) as kept:
        list(event.stream([*events(), b"\xff"], labels=table, label="y"))
    assert kept.traceback and not [*Path(tempfile.gettempdir()).iterdir()]

    batches = event.stream(events(), 1, labels=table, label="y")
    assert next(batches) and [*Path(tempfile.gettempdir()).iterdir()]
    batches.close()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_streamed_training_validates_on_the_latest_as_in_memory(
    spilling, caplog, tmp_path
):
    rows, said = events(customers=150, count=2500), []
    with open(path := tmp_path / "events.pb", "wb") as file:
        event.loader.reader.write(rows, file, False)
    spilling(event, 40_000)

    for data in (
        event.load(path, **CHURN),
        event.Dataset(path, buffer_megabytes=0.05, **CHURN),
    ):
        caplog.clear()
        torch.manual_seed(0)
        with caplog.at_level(logging.INFO):
            history = event.Model(event.Config(members=1)).fit(
                data, epochs=1, progress=False, blend=False
            )
        said.append(
            [e for e in caplog.messages if e.startswith(("Validating", "Streaming"))]
        )
        assert history[0][1] < 0.7

    assert said[0] == ["Validating on the 150 latest examples."] == said[1][1:]


def test_the_readers_of_a_dataset_share_out_its_examples(spilling, tmp_path):
    with open(path := tmp_path / "events.pb", "wb") as file:
        event.loader.reader.write(events(), file, False)
    spilling(event)
    dataset, shard = (
        event.Dataset(path, **CHURN),
        runtime(event, "tools.train.shards").Shard,
    )

    parts = [
        e.examples.facts for n in range(3) for e in dataset.parts(shard(n, 3), None)
    ]

    def pairs(facts):
        return [
            pair for e in facts for pair in zip(e["group"], e["cutoff"], strict=True)
        ]

    assert sorted(pairs(parts)) == sorted(
        pairs([event.load(path, **CHURN).examples.facts])
    )


@pytest.mark.parametrize("cutoff", [None, "at"])
def test_records_that_share_a_long_history_do_not_each_copy_it(
    build, spilling, caplog, cutoff
):
    path = build.write(
        "r.avsc", json.dumps(record(shop=["null", "long"], at=TIME, x="long"))
    )
    options = "--time=at", "--time=before.at", "--history=3"
    package = build.files(path, f"--join=before={path}:shop", *options)
    rows = [
        {"shop": n * n % 31 or None, "at": day(n * 7 % 600), "x": n} for n in range(600)
    ]
    seen = spilling(package)

    assert_same(caplog, package, seen, rows, joins={"before": rows}, cutoff=cutoff)

    assert len(seen) < 30


def test_a_query_that_is_short_of_memory_gets_more(monkeypatch):
    module = runtime(event, "tools.partition.engine")
    query = "select len(list(range)) from range(2000000)"

    monkeypatch.setattr(module, "_MEMORY", (4, 256))
    with module.Engine() as engine:
        assert engine.rows(query) == [(2_000_000,)]
    monkeypatch.setattr(module, "_MEMORY", (4,))
    with module.Engine() as engine, pytest.raises(event.UsageError, match="set TMPDIR"):
        engine.rows(query)
