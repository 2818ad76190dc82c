"""The commands in docs/recipes.md, and the churn job's promise."""

import csv
import json
import os
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from benchmarks import churn, retail
from generated import event

from .conftest import REPOSITORY, rows_of

CORPUS = Path(os.environ.get("SCHEMAC_CORPUS", "no corpus")).resolve() / "proto"
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="set SCHEMAC_CORPUS")


@pytest.fixture
def recipe(build, command):
    """Run a section's commands, with links to the files that it names."""

    def run(title, files):
        for name, target in files.items():
            Path(name).symlink_to(target)
        text = (REPOSITORY / "docs/recipes.md").read_text()
        section = text.partition(f"## {title}\n")[2].partition("\n## ")[0]
        script = "".join(re.findall("```sh\n(.*?)```", section, re.DOTALL))
        printed = ""
        for line in filter(None, script.replace("\\\n", "").splitlines()):
            words = shlex.split(line)
            if words[0] == "schemac":
                words = [Path(w).resolve() if ".proto" in w else w for w in words[2:]]
                if "--name" in words:
                    del words[words.index("--name") : words.index("--name") + 2]
                package = build.files(*words)
            elif words[2] == "benchmarks.retail":
                retail.write(Path(words[3]), 300, 0)
            elif words[2] == "benchmarks.churn":
                churn.write(Path(words[3]), 600, int(words[-1]))
            else:
                words += ["--members", "1"] * (words[3] == "train")
                code, out, err = command(package, *words[3:])
                assert code == 0, err
                printed += out + err
        return printed

    return run


def scores(printed, metric):
    return tuple(
        map(float, re.search(rf"{metric} +(\S+)(?: ± \S+)? +(\S+)", printed).groups())
    )


@needs_corpus
def test_tips(recipe):
    case = CORPUS / "tf-example"
    printed = recipe(
        "Tips from TFRecords",
        {
            "example.proto": case / "schema/nucleus/protos/example.proto",
            "taxi-train.gz": next(case.glob("data/taxi*train*")),
            "taxi-eval.gz": next(case.glob("data/taxi*eval*")),
        },
    )

    model, baseline = scores(printed, "rmse")
    rows = rows_of(Path("tipped.jsonl").read_text())
    assert model < 0.8 * baseline
    assert f"Kept {len(rows)} of 424 examples" in printed
    assert {type(row["tipped"]) for row in rows} == {bool}


@needs_corpus
def test_ranking(recipe):
    case = CORPUS / "tf-ranking-elwc"
    printed = recipe(
        "Ranking",
        {
            "input.proto": case / "schema/tensorflow_serving/apis/input.proto",
            "train.tfrecord": case / "data/train_numerical_elwc.tfrecord",
            "test.tfrecord": case / "data/test_numerical_elwc.tfrecord",
        },
    )

    rows = rows_of(Path("scores.jsonl").read_text())
    assert 0 < scores(printed, "ndcg")[0] <= 1
    assert {row["record"] for row in rows} == set(range(9))
    assert len({row["examples.features.feature[utility]"] for row in rows}) == len(rows)


@needs_corpus
def test_trips_and_spans(recipe):
    gtfs, otlp = CORPUS / "gtfs-realtime", CORPUS / "otlp-trace"
    recipe(
        "A row for each trip or span",
        {
            "gtfs-realtime.proto": gtfs / "schema/gtfs-realtime.proto",
            "nyct-subway.proto": gtfs / "schema/nyct-subway.proto",
            "feeds": gtfs / "data",
            "trace.proto": otlp / "schema/opentelemetry/proto/trace/v1/trace.proto",
            "trace.json": otlp / "data/trace.json",
        },
    )

    trips = list(csv.DictReader(Path("trips.csv").read_text().splitlines()))
    (span,) = rows_of(Path("spans.jsonl").read_text())
    assert len({(row["record"], row["item"]) for row in trips}) == len(trips) > 500
    assert all(row["trip.trip_id"] for row in trips)
    assert (span["item_path"], span["name"]) == ([0, 0, 0], "I'm a server span")


@needs_corpus
def test_odd_spans(recipe):
    otlp = CORPUS / "otlp-trace"
    schema = otlp / "schema/opentelemetry/proto/trace/v1/trace.proto"
    recipe("Odd spans", {"trace.proto": schema, "trace.json": otlp / "data/trace.json"})

    # A real span is unlike those that `sample` makes up.
    (span,) = rows_of(Path("odd.jsonl").read_text())
    assert span["name"] == "I'm a server span" and span["anomaly_score"] > 0.9
    assert len(span["reasons"]) == 3


def test_churn_from_three_tables(recipe):
    printed = recipe("Churn from three raw tables", {})

    assert "'churned' is true in" in printed and "warning" not in printed
    orders = pd.read_parquet("shop/orders.parquet").merge(
        pd.read_parquet("shop/products.parquet")
    )
    last = orders.sort_values("at").groupby("customer_id").last()
    rows = pd.read_csv("churn.csv").join(last, on="customer_id")
    # Of those who ordered lately, only the product tells who has left.
    lately = rows[rows["at"] > "2025-12-10"]
    chances = lately["churned_probabilities.true"].groupby(lately.rating < 2.2).mean()
    assert len(rows) == 300 and chances[True] > chances[False] + 0.2


@pytest.mark.slow
def test_churn(recipe):
    printed = recipe(
        "Churn from events and a label table", {"schemas": REPOSITORY / "schemas"}
    )

    model, baseline = scores(printed, "accuracy")
    assert baseline + 0.1 < model < 0.92
    assert "decides" not in printed
    rows = rows_of(Path("churn.jsonl").read_text())
    assert rows[0].keys() == {
        "customer_id",
        "cutoff",
        "churned",
        "churned_probabilities",
    }
    assert {row["cutoff"] for row in rows} == {"2025-08-01T00:00:00Z"}


@pytest.mark.slow
def test_later_events_would_give_the_label_away_and_do_not(command):
    churn.write(Path("all"), 300, seed=0)
    table = csv.DictReader(Path("all/labels.csv").read_text().splitlines())
    cutoffs = {row["customer_id"]: row["as_of"] for row in table}
    events = [
        e for f in sorted(Path("all").glob("ev*")) for e in rows_of(f.read_text())
    ]
    earlier = [e for e in events if e["at"] < cutoffs[e["customer_id"]]]
    # Groups come in order of first appearance, so the later events go last.
    for name, some in (
        ("early", earlier),
        ("both", earlier + [e for e in events if e not in earlier]),
    ):
        Path(name).write_text("".join(json.dumps(each) + "\n" for each in some))
    labels = ("--labels", "all/labels.csv", "--label", "churned")

    def train(data, *cutoff):
        warned = command(
            event, "train", data, "-o", "m", "--epochs", 6, *labels, *cutoff
        )[2]
        report = command(event, "evaluate", data, "-m", "m", "--json", *labels)[1]
        return warned, json.loads(report)["churned"]["auc"], Path("m").read_bytes()

    code, _, printed = command(event, "train", "both", "-o", "m", *labels)
    assert code
    assert "--cutoff as_of" in printed
    warned, auc, _ = train("both", "--cutoff", "none")
    assert "'action' alone all but decides 'churned'" in warned
    assert auc > 0.99
    warned, auc, checkpoint = train("both", "--cutoff", "as_of")
    assert "decides" not in warned
    assert 0.7 < auc < 0.97
    assert checkpoint == train("early", "--cutoff", "as_of")[2]
