"""Prometheus metrics. No label comes from a request, so none can show a record."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ...data.batch import Examples
from ...model import BaseModel
from ..explain.drift import drifts
from ..explain.subject import Subject
from ..partition.sizes import size_in_memory
from .reading import listening

# Drift is of the latest examples, within these bounds.
_EXAMPLES, _BYTES = 2000, 32 * 2**20
# Small runs are joined, as each array has a cost of its own.
_JOINED = 32
# Measuring takes at most about this share of the time, however often it is asked for.
_MOST_TIME = 0.02
_SECONDS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10


class Metrics:
    def __init__(self, model: BaseModel) -> None:
        self.registry = registry = CollectorRegistry()
        own: dict[str, Any] = {"namespace": "schemac", "registry": registry}
        labels = ["endpoint", "status"]
        self.requests = Counter(
            "requests", "Requests that were answered.", labels, **own
        )
        self.seconds = Histogram(
            "request_seconds", "Time to answer.", labels[:1], buckets=_SECONDS, **own
        )
        self.batches = Histogram(
            "batch_examples",
            "Examples in a run of the model.",
            buckets=[2**each for each in range(11)],
            **own,
        )
        self.queue = Gauge("queue_length", "Requests in hand.", **own)
        self.drift = Drift(model)
        registry.register(self.drift)
        ProcessCollector(registry=registry)


class Drift(Collector):
    def __init__(self, model: BaseModel) -> None:
        self._subject, self._trained = Subject(model), model.provenance["profile"]
        self._lock, self._measuring = threading.Lock(), threading.Lock()
        self._new, self._old = list[Examples](), deque[tuple[Examples, int]]()
        # Records are numbered through, as those of one number count as one.
        self._seen = self._measured_at = self._count = 0
        self._due, self._psi = 0.0, dict.fromkeys(self._trained, 0.0)

    def add(self, examples: Examples) -> None:
        if not (self._trained and len(examples)):
            return
        facts = examples.facts
        starts = facts["item"] == 0 if "item" in facts else np.ones(len(examples), bool)
        with self._lock:
            own = {"record": self._seen + starts.cumsum()}
            own |= {"item": facts["item"]} if "item" in facts else {}
            self._seen += len(examples)
            self._new.append(replace(examples, facts=own))
            if len(self._new) >= _JOINED or sum(map(len, self._new)) >= 8 * _JOINED:
                self._settle()

    def measure(self, examples: Examples) -> dict[str, float]:
        """By field, without the keys of maps: those are the records' own text."""
        found = dict.fromkeys(self._trained, 0.0)
        with listening():
            for path, psi, _ in drifts(examples, self._subject, self._trained):
                if (name := path.partition("[")[0]) in found:
                    found[name] = max(found[name], psi)
        return found

    def collect(self) -> Iterator[GaugeMetricFamily]:
        with self._measuring:
            if self._seen > self._measured_at and time.monotonic() >= self._due:
                self._refresh()
        text = "Population stability index against the training data; 0 within chance."
        psi = GaugeMetricFamily("schemac_drift_psi", text, labels=["field"])
        for field, value in self._psi.items():
            psi.add_metric([field], value)
        yield psi
        count = sum(map(bool, self._psi.values()))
        yield GaugeMetricFamily("schemac_drifted_fields", "Fields that drifted.", count)
        text = "The latest examples, on which drift was measured."
        yield GaugeMetricFamily("schemac_drift_examples", text, self._count)

    def _refresh(self) -> None:
        start = time.thread_time()
        with self._lock:
            self._settle()
            self._measured_at, parts = self._seen, [each for each, _ in self._old]
        examples = Examples.join(parts)
        self._psi, self._count = self.measure(examples), len(examples)
        self._due = time.monotonic() + (time.thread_time() - start) / _MOST_TIME

    def _settle(self) -> None:
        if self._new:
            joined, self._new = Examples.join(self._new), []
            latest = joined.take(np.arange(len(joined))[-_EXAMPLES:])
            self._old.append((latest, size_in_memory(latest)))
        while len(old := self._old) > 1 and (
            sum(len(each) for each, _ in old) - len(old[0][0]) >= _EXAMPLES
            or sum(size for _, size in old) > _BYTES
        ):
            old.popleft()
