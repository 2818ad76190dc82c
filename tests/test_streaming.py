"""Datasets, and training on more data than the buffer holds."""

import gzip
import itertools
import json
import random
from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from generated import user

from .conftest import array, container, delimited, record, runtime, slow_but, varint

SCHEMA = record(n="long", xs=array("double"), kind="string", y="boolean")


def row(n):
    rng = random.Random(n)
    xs = [rng.random() for _ in range(rng.randrange(1, 9))]
    return {"n": n, "xs": xs, "kind": "ab"[n % 2], "y": max(xs) > 0.85}


@pytest.fixture(scope="module")
def package(build):
    return build.avro(SCHEMA, "--target", "y", "--exclude", "n")


@pytest.fixture(scope="module")
def numbered(build):
    return build.proto("message M { int64 n = 1; }")


def write(folder, *sizes, **options):
    folder.mkdir(exist_ok=True)
    edges = np.cumsum([0, *sizes]).tolist()
    for index, (start, end) in enumerate(itertools.pairwise(edges)):
        records = map(row, range(start, end))
        data = container(SCHEMA, records, sync_interval=1000, **options)
        (folder / f"{index:02}.avro").write_bytes(data)
    return folder


def numbers(batches):
    return [each["n"] for batch in batches for each in batch.to_records()]


def as_rank(dataset, package, number, count):
    dataset._rank = runtime(package, "tools.train.shards").Shard(number, count)
    return dataset


@pytest.mark.parametrize("sizes", [[900], [150] * 6, [700, 0, 3, 197], [1] * 7])
@pytest.mark.parametrize("codec", ["null", "deflate"])
def test_ranks_give_each_record_once(package, tmp_path, sizes, codec):
    folder = write(tmp_path, *sizes, codec=codec)
    dataset = package.Dataset(folder, 16, buffer_megabytes=0.01)

    shares = [numbers(as_rank(dataset, package, rank, 3)) for rank in range(3)]

    assert sorted(n for each in shares for n in each) == list(range(sum(sizes)))
    assert min(map(len, shares)) >= sum(sizes) // 4


@pytest.mark.parametrize("form", ["delimited", "gzip", "json"])
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_one_big_file_is_shared(numbered, tmp_path, monkeypatch, form, on_error):
    for name in ("formats.protobuf.framing", "formats.decoder"):
        monkeypatch.setattr(runtime(numbered, name), "CHUNK_BYTES", 1024)
    data = delimited(b"\x08" + varint(n) for n in range(1, 2001))
    lines = "".join(f'{{"n": {n}}}\n' for n in range(1, 2001)).encode()
    path = tmp_path / "data"
    path.write_bytes({"gzip": gzip.compress(data), "json": lines}.get(form, data))
    dataset = numbered.Dataset(path, on_error=on_error)

    shares = [numbers(as_rank(dataset, numbered, rank, 4)) for rank in range(4)]

    assert sorted(n for each in shares for n in each) == list(range(1, 2001))
    assert min(map(len, shares)) > 400


def test_a_shared_files_bad_record_keeps_its_number(numbered, tmp_path):
    payloads = [b"\x08" + varint(n) for n in range(1, 101)]
    payloads[80] = b"\x08"
    (tmp_path / "data").write_bytes(delimited(payloads))
    dataset = numbered.Dataset(tmp_path / "data", format="delimited")

    assert len(numbers(as_rank(dataset, numbered, 0, 2))) == 50
    with pytest.raises(numbered.DataError, match="record 81,"):
        list(as_rank(dataset, numbered, 1, 2))


@pytest.mark.parametrize("context", slow_but(["fork"], ["fork", "spawn"]))
@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
def test_workers_and_ranks_give_each_record_once_in_each_epoch(
    command, tmp_path, context
):
    command(user, "sample", "-n", 300, "-o", "users.pb")
    expected = Counter(each["id"] for each in user.load("users.pb").to_records())
    epochs = [[], []]
    for rank in range(2 if context == "fork" else 1):
        dataset = user.Dataset(tmp_path / "users.pb", 32)
        if context == "fork":
            as_rank(dataset, user, rank, 2)
        options = {"multiprocessing_context": context, "persistent_workers": True}
        loader = DataLoader(dataset, None, num_workers=2, **options)
        for epoch, seen in enumerate(epochs):
            dataset.set_epoch(epoch)
            seen += [each["id"] for batch in loader for each in batch.to_records()]

    assert Counter(epochs[0]) == Counter(epochs[1]) == expected
    assert epochs[0] != epochs[1]


def test_shuffling_mixes_files_and_follows_the_seed(package, tmp_path):
    folder = write(tmp_path, *[100] * 20)

    def order(**options):
        return list(package.Dataset(folder, 64, buffer_megabytes=0.04, **options))

    shuffled = order()

    assert [len(each) for each in shuffled] == [64] * 31 + [16]
    assert len({n // 100 for n in numbers(shuffled[:1])}) >= 5
    assert numbers(shuffled) == numbers(order()) != numbers(order(seed=1))
    assert numbers(order(shuffle=False)) == list(range(2000))


def test_a_dataset_takes_loads_options(package, tmp_path):
    folder = write(tmp_path / "data", 100)
    labels = tmp_path / "labels.csv"
    labels.write_text("n,z\n" + "".join(f"{n},{n % 3}\n" for n in range(100)))
    joined = package.Dataset(folder, labels=labels, key="n", label="z")

    assert sorted(numbers(package.Dataset(folder, where="n<10"))) == list(range(10))
    assert sorted(numbers(as_rank(joined, package, 1, 2))) == list(range(1, 100, 2))


@pytest.mark.parametrize("source", ["-", [b""], [], iter(["a.avro"])])
def test_a_dataset_needs_names(package, source):
    with pytest.raises(package.UsageError, match="needs files' names"):
        package.Dataset(source)


def test_calibration_meets_every_class_and_samples_the_whole(build, tmp_path):
    package = build.avro(SCHEMA, "--target", "kind")
    records = [row(n) for n in range(6000)]
    records[4321]["kind"] = "rare"
    (tmp_path / "a.avro").write_bytes(container(SCHEMA, records))

    dataset = package.Dataset(tmp_path, buffer_megabytes=0.03)

    model = package.Model().calibrate(dataset, use=["n"])

    assert model.heads[0].classes == ["a", "b", "rare"]
    assert 0.001 < model.heads[0].stats.shares[2] < 0.01
    assert model.network.r.n.stats.scale.centres[-1] == pytest.approx(3000, abs=400)


def test_streamed_training_learns_from_all_but_the_held_out(
    package, tmp_path, monkeypatch
):
    folder, seen = write(tmp_path, *[500] * 8), []
    cls = runtime(package, "tools.train.objective").Objective
    objective = cls.of

    def watched(model, batch):
        seen.append(numbers([batch]))
        return objective(model, batch)

    monkeypatch.setattr(cls, "of", watched)
    model = package.Model()

    history = model.fit(
        package.Dataset(folder, buffer_megabytes=0.06), epochs=3, progress=False
    )

    held, *lots = seen
    assert 300 < len(held) < 500
    assert max(map(len, seen)) < 1600
    learned = Counter(n for each in lots for n in each)
    assert learned == dict.fromkeys(set(range(4000)) - set(held), 3)
    assert history[-1].valid_loss < 0.25
    fresh = package.load(list(map(row, range(5000, 5500))))
    assert model.evaluate(fresh)["y"]["accuracy"] > 0.93


def surveyed(package, folder, records, schema=SCHEMA, **options):
    (folder / "a.avro").write_bytes(container(schema, records, sync_interval=1000))
    dataset = package.Dataset(folder, buffer_megabytes=0.05, **options)
    ranks = runtime(package, "tools.train.processes").Ranks()
    return dataset, *runtime(package, "tools.train.survey").in_memory(
        package.Model(), dataset, ranks
    )


def test_a_streamed_key_is_never_split(package, tmp_path, monkeypatch):
    records = [row(n) | {"kind": f"k{n % 400}"} for n in range(4000)]
    dataset, _, _ = surveyed(package, tmp_path, records, key="kind")
    held, streaming = [], runtime(package, "tools.train.streaming")
    merged = streaming.merged

    def spy(*arguments):
        sample = merged(*arguments)
        held.extend(package.Batch(sample.joined()[0]).to_records())
        return sample

    monkeypatch.setattr(streaming, "merged", spy)
    package.Model().fit(dataset, epochs=1, progress=False)

    assert 200 < len(held) < 600
    assert set(Counter(each["kind"] for each in held).values()) == {10}


@pytest.mark.parametrize("keys", slow_but([2], [1, 2, 3, 5]))
def test_a_key_with_few_values_leaves_enough_to_learn_from(package, tmp_path, keys):
    records = [row(n) | {"kind": f"k{n % keys}"} for n in range(3000)]
    dataset, sample, _ = surveyed(package, tmp_path, records, key="kind")
    model = package.Model()

    model.fit(dataset, epochs=3, progress=False)

    assert len(sample) >= 200
    assert model.evaluate(package.load(records))["y"]["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("every", "is_streamed"),
    [pytest.param(200, False, marks=pytest.mark.slow), (6, True)],
)
def test_mostly_unlabelled_data_is_sampled_by_its_labels(
    build, tmp_path, every, is_streamed
):
    schema = record(n="long", xs=array("double"), kind="string", y=["null", "boolean"])
    package = build.avro(schema, "--target", "y", "--exclude", "n")
    records = [row(n) | ({"y": None} if n % every else {}) for n in range(12_000)]

    dataset, sample, survey = surveyed(package, tmp_path, records, schema)

    labels = [each["y"] for each in sample.to_records() if each["y"] is not None]
    assert len(labels) >= min(200, 12_000 // every)
    assert (survey and survey.labelled) == (2000 if is_streamed else None)
    assert len(package.Model().fit(dataset, epochs=1, progress=False)) == 1


def test_items_stream_too(build, tmp_path):
    schema = record(n="long", items=array(record("Item", x="double", y="boolean")))
    package = build.avro(schema, "--each", "items", "--target", "items.y")
    rng = random.Random(0)
    items = [
        [{"x": (x := rng.random()), "y": x > 0.5} for _ in range(3)]
        for _ in range(1500)
    ]
    records = [{"n": 0, "items": each} for each in items]
    (tmp_path / "a.avro").write_bytes(container(schema, records))
    dataset, model = package.Dataset(tmp_path, buffer_megabytes=0.05), package.Model()

    with pytest.warns(package.DataWarning, match="decides 'items.y'"):
        model.fit(dataset, epochs=2, progress=False)

    assert sum(map(len, dataset)) == 4500
    assert model.evaluate(package.load(tmp_path))["items.y"]["accuracy"] > 0.95


def test_the_command_streams_large_files(package, command, tmp_path):
    records = [row(n) | {"kind": "x" * 2000} for n in range(2500)]
    (tmp_path / "a.avro").write_bytes(container(SCHEMA, records))
    train = "train", "a.avro", "-o", "m", "--buffer", 1, "--epochs", 2

    code, _, printed = command(package, *train)
    _, scores, _ = command(package, "evaluate", "a.avro", "-m", "m", "--json")
    refused = command(package, *train, "--split-by-time", "n")

    assert code == 0
    assert "Streaming 2,500 examples" in printed
    assert json.loads(scores)["y"]["accuracy"] > 0.85
    assert refused[0] == 2
    assert "give the latest files as validation data" in refused[2]


def test_a_small_dataset_is_trained_on_in_memory(package, tmp_path):
    model = package.Model()
    torch.manual_seed(0)

    model.fit(package.Dataset(write(tmp_path, 60)), epochs=1, progress=False)

    assert len(model.twins) == 4
