"""The server apart from its protocols: what it answers, its limits and its state."""

import gc
import logging
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple

from ...data.batch import Examples
from ...nn.heads import Columns
from .batching import Batcher
from .monitoring import Metrics
from .requests import Refusal, Request
from .scoring import Scorer
from .warming import warm

_LOG = logging.getLogger("schemac.serve")


class Bounds(NamedTuple):
    body_bytes: int
    queue: int


class Service:
    """`scorers` has each endpoint's, or else why this model has none."""

    def __init__(
        self, name: str, scorers: Mapping[str, Scorer | str], bounds: Bounds
    ) -> None:
        self.name, self.bounds, self._offered = name, bounds, scorers
        self.scorers = {n: e for n, e in scorers.items() if isinstance(e, Scorer)}
        # The one that answers where a request names none.
        self.default = next(iter(self.scorers))
        first = self.scorers[self.default]
        self.reader, self.metrics = first.reading.reader, Metrics(first.model)
        self.is_ready, self._in_hand = False, 0
        # For each endpoint, the names of the columns that its answers may have.
        self.columns: dict[str, list[str]] = {}
        self.metrics.queue.set_function(lambda: self._in_hand)
        # Explaining is slow, and gains nothing from a batch.
        self._batchers = {
            name: Batcher(each, 1 if name == "explain" else bounds.queue)
            for name, each in self.scorers.items()
        }

    def warm(self) -> None:
        for name, scorer in self.scorers.items():
            self.columns[name], examples = warm(scorer)
            is_watched = name == self.default or "predict" not in self.scorers
            scorer.watch = partial(self._watch, is_watched)
            if is_watched:
                self.metrics.drift.measure(examples)
        # Or each full collection would walk all of torch's objects, in mid-request.
        gc.freeze()

    @contextmanager
    def serving(self, endpoint: str) -> Iterator[None]:
        """Counts a request, from before its body is read. Errors become refusals."""
        start, status = time.perf_counter(), 200
        self._in_hand += 1
        try:
            self.require_ready()
            if self._in_hand > self.bounds.queue:
                message = f"the queue is full, with {self.bounds.queue:,} requests"
                raise Refusal(message, HTTPStatus.SERVICE_UNAVAILABLE)
            yield
        except Refusal as refusal:
            status = refusal.status
            raise
        except Exception as error:  # noqa: BLE001
            # Its message may quote a record.
            frames = "".join(traceback.format_tb(error.__traceback__))
            _LOG.error("%s in %s:\n%s", type(error).__name__, endpoint, frames)
            status = HTTPStatus.INTERNAL_SERVER_ERROR
            raise Refusal("the server failed; its log says where", status) from None
        finally:
            self._in_hand -= 1
            self.metrics.requests.labels(endpoint, int(status)).inc()
            self.metrics.seconds.labels(endpoint).observe(time.perf_counter() - start)

    def require_ready(self) -> None:
        # A request that came in just as the server began to stop is still answered.
        if len(self.columns) < len(self.scorers):
            raise Refusal("the server is warming up", HTTPStatus.SERVICE_UNAVAILABLE)

    def require_model(self, name: Any, version: Any = "") -> None:
        if name != self.name or version not in ("", "1"):
            message = f"the only model here is '{self.name}', in version 1"
            raise Refusal(message, HTTPStatus.NOT_FOUND)

    async def answer(self, endpoint: str, request: Request, size: int) -> Columns:
        if isinstance(reason := self._offered[endpoint], str):
            raise Refusal(reason, HTTPStatus.NOT_FOUND)
        columns: Columns = await self._batchers[endpoint](request, size)
        return columns

    def _watch(self, for_drift: bool, examples: Examples) -> None:
        self.metrics.batches.observe(len(examples))
        if for_drift:
            self.metrics.drift.add(examples)
