"""Scoring from several threads, and the Kafka example."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from examples import score_kafka
from generated import user, user_avro

from .conftest import REPOSITORY, message_of, python, rows_of, sample, slow_but

pytestmark = pytest.mark.filterwarnings("ignore:.*(skipped|lacks)")
CONTEXT = SerializationContext("users", MessageField.VALUE)
AVRO = json.loads((REPOSITORY / "schemas/user.avsc").read_text())


@pytest.fixture(scope="module")
def topics(tmp_path_factory):
    """For each package: records, the messages that hold them, and a checkpoint."""
    registry = SchemaRegistryClient.new_client({"url": "mock://users"})
    # An earlier writer, whose fields come in another order and without the label.
    earlier = AVRO | {"fields": [*AVRO["fields"][1:-1], AVRO["fields"][0]]}
    avro = [AvroSerializer(registry, json.dumps(each)) for each in (AVRO, earlier)]
    protobuf = ProtobufSerializer(user.loader.reader.message, registry)
    writers = {
        user: lambda n, record: protobuf(message_of(record), CONTEXT),
        user_avro: lambda n, record: avro[n % 2](record, CONTEXT),
    }
    found = {}
    for package, write in writers.items():
        data, path = sample(package, 120), tmp_path_factory.mktemp("model") / "m"
        package.Model().calibrate(data).save(path)
        values = [write(*each) for each in enumerate(data.to_records())]
        found[package] = SimpleNamespace(
            data=data, values=values, checkpoint=str(path), registry=registry
        )
    return found


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("package", slow_but([user], [user, user_avro]))
def test_threads_score_as_one_does(topics, package, frequent_switches):
    topic = topics[package]
    values = [*topic.values, None, topic.values[0][:-3]]
    # The largest go through torch, and the others through the stand-ins.
    requests = [(values[n:] + values * 3)[: (1, 3, 20, 1, 300)[n % 5]] for n in range(92, 122)]  # fmt: skip
    shared, own = (
        score_kafka.Scorer(package, topic.checkpoint, topic.registry) for _ in "ab"
    )

    with ThreadPoolExecutor(6) as pool:
        rows = list(pool.map(shared, requests))

    assert rows == list(map(own, requests))


RACE = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
from generated import user, user_avro

def score(index):
    package, path = [(user, sys.argv[1]), (user_avro, sys.argv[2])][index % 2]
    records = [{"country": "DE", "age": index, "interests": ["a"] * index}]
    return models[index % 2].predict(package.load(records))

models = user.Model.load(sys.argv[1]), user_avro.Model.load(sys.argv[2])
sys.setswitchinterval(1e-5)
barrier = threading.Barrier(8)
with ThreadPoolExecutor(8, initializer=barrier.wait) as pool:
    rows = list(pool.map(score, range(8)))
print(rows == list(map(score, range(8))))
"""


@pytest.mark.slow
def test_the_first_calls_of_a_process_may_race(topics):
    done = python("-c", RACE, *(each.checkpoint for each in topics.values()))

    assert done.stdout == "True\n", done.stderr


def test_dropout_stays_off_until_the_last_call_ends():
    data = sample(user, 5)
    model = user.Model(user.Config(dropout=0.5)).calibrate(data).train()
    inside, may_end, modes = threading.Event(), threading.Event(), []

    def overlap(network, inputs):
        if inside.is_set():
            may_end.set()
            first.result()
        else:
            inside.set()
            may_end.wait()
        modes.append(network.training)

    model.network.register_forward_pre_hook(overlap)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(model.predict, data)
        inside.wait()
        second = model.predict(data)

    assert (modes, model.network.training) == ([False, False], True)
    for one, other in zip(second, first.result(), strict=True):
        name = "churned_probabilities"
        assert one[name] == pytest.approx(other[name], abs=1e-6)


class FakeConsumer:
    """Gives some polls' values, and then acts as Ctrl-C does."""

    def __init__(self, *polls):
        self.polls, self.offset, self.commits = list(polls), 0, []
        self.is_closed = False

    def subscribe(self, topics):
        assert topics == ["users"]

    def consume(self, num_messages, timeout):
        if not self.polls:
            raise KeyboardInterrupt
        return [self._message(each) for each in self.polls.pop(0)]

    def _message(self, value):
        offset, self.offset = self.offset, self.offset + 1
        return SimpleNamespace(
            value=lambda: value,
            headers=lambda: None,
            error=lambda: None,
            partition=lambda: 0,
            offset=lambda: offset,
        )

    def commit(self, asynchronous):
        self.commits.append(self.offset)

    def close(self):
        self.is_closed = True


@pytest.mark.parametrize("package", [user, user_avro])
def test_the_kafka_example(topics, package, monkeypatch, capsys):
    topic = topics[package]
    first, second, third = topic.values[:3]
    poison = [b"not framed", first[:-3], b"\0\0\0\x09\x09\x02\x7e"]
    consumer = FakeConsumer([None, first, *poison, second], [], [None], [third])
    flags = ["--registry=mock://users", *["--avro"] * (package is user_avro)]
    arguments = ["-", "users", "-m", topic.checkpoint, "--brokers=unused", *flags]
    monkeypatch.setattr(sys, "argv", arguments)
    monkeypatch.setattr(score_kafka, "Consumer", lambda config: consumer)
    # Each mock client has a store of its own.
    monkeypatch.setattr(SchemaRegistryClient, "new_client", lambda _: topic.registry)

    score_kafka.main()

    rows = rows_of(capsys.readouterr().out)
    expected = package.Model.load(topic.checkpoint).predict(topic.data[:3])
    assert [row["offset"] for row in rows] == list(range(8))
    assert [row["offset"] for row in rows if "error" in row] == [0, 2, 3, 4, 6]
    assert rows[0]["error"] == rows[6]["error"] == "tombstone"
    assert [rows[n]["churned_probabilities"] for n in (1, 5, 7)] == [
        pytest.approx(each["churned_probabilities"], abs=1e-5) for each in expected
    ]
    assert (consumer.commits, consumer.is_closed) == ([6, 7, 8], True)


def test_a_registry_outage_commits_nothing(topics):
    def get_schema(identifier):
        raise SchemaRegistryError(503, 50003, "unavailable")

    topic, registry = topics[user_avro], SimpleNamespace(get_schema=get_schema)
    consumer = FakeConsumer(topic.values[:1])
    score = score_kafka.Scorer(user_avro, topic.checkpoint, registry)

    with pytest.raises(SchemaRegistryError):
        next(score_kafka.scored(consumer, score))

    assert consumer.commits == []
