"""Score a Kafka topic of User records, and print a line of JSON for each message.

    python -m examples.score_kafka users -m model.safetensors \\
        --brokers HOST:9092 [--registry URL] [--avro]
"""

import argparse
import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from confluent_kafka import Consumer, KafkaException
from confluent_kafka.schema_registry import SchemaRegistryClient

from generated import user, user_avro

Row = dict[str, Any]
# A client's messages, or only their values.
Messages = Sequence[Any]


class Scorer:
    """Scores messages. One may be shared by several threads."""

    def __init__(self, package: Any, checkpoint: str, registry: Any = None) -> None:
        self.package, self.registry = package, registry
        self.model = package.Model.load(checkpoint)

    def __call__(self, messages: Messages) -> list[Row]:
        """For each message its prediction, or an error if it is bad or a tombstone."""
        batch = self.package.load(
            messages,
            format="confluent",
            writer_schema=self.registry,
            on_error="skip",
        )
        rows: list[Row] = self.model.predict(batch)
        for skipped in batch.skipped:
            errors = [{"error": skipped.error.reason}] * skipped.count
            rows[skipped.index : skipped.index] = errors
        return rows


def scored(consumer: Any, score: Callable[[Messages], list[Row]]) -> Iterator[Row]:
    """Rows without end. Offsets are committed only once their rows have been taken."""
    while True:
        messages = consumer.consume(num_messages=500, timeout=0.1)
        for message in messages:
            if message.error():
                raise KafkaException(message.error())
        if not messages:
            continue
        rows = score(messages)
        for message, row in zip(messages, rows, strict=True):
            yield {"partition": message.partition(), "offset": message.offset(), **row}
        consumer.commit(asynchronous=False)


def main() -> None:
    parser = argparse.ArgumentParser(description="Score a Kafka topic of User records.")
    parser.add_argument("topic")
    parser.add_argument("-m", "--model", required=True)
    parser.add_argument("--brokers", required=True)
    parser.add_argument("--group", default="score-users")
    parser.add_argument("--avro", action="store_true", help="default: Protobuf")
    parser.add_argument(
        "--registry", metavar="URL", help="for the writers' schemas; Avro needs it"
    )
    arguments = parser.parse_args()

    registry = None
    if arguments.registry:
        registry = SchemaRegistryClient.new_client({"url": arguments.registry})
    score = Scorer(user_avro if arguments.avro else user, arguments.model, registry)
    # The rows report these, and Python would remember each different warning.
    warnings.filterwarnings("ignore", ".*skipped", user.DataWarning)

    consumer = Consumer(
        {
            "bootstrap.servers": arguments.brokers,
            "group.id": arguments.group,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
        }
    )
    consumer.subscribe([arguments.topic])
    try:
        for row in scored(consumer, score):
            print(json.dumps(row), flush=True)
    except KeyboardInterrupt:
        pass
    finally:
        consumer.close()


if __name__ == "__main__":
    main()
