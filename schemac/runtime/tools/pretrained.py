"""A text field's second reading: the vectors of a pretrained sentence encoder."""

import functools
import hashlib
import sqlite3
import threading
import weakref
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..data.columns import Array, Strings
from ..leaves.base import Device, Features, FieldEncoder, Scope, Term, on
from ..leaves.text import Text
from ..schema.config import Config
from ..schema.errors import UsageError
from .extras import optional

# Its vector shows whether a name still stands for the same model.
_PROBE = "The parcel came on Tuesday, two days late."
_MOST_CACHED = 2_000_000


def attach(leaf: FieldEncoder, field: str, name: str) -> None:
    if not isinstance(leaf, Text):
        raise UsageError(f"'{field}' is not read as text, so {name} cannot encode it")
    leaf.given = {"model": np.frombuffer(name.encode(), np.uint8)}
    leaf.adopt(leaf.stats)


class _Encoder:
    """A model, and a temporary database of the vectors that it has made."""

    def __init__(self, name: str, device: str) -> None:
        library = optional("sentence_transformers", name, "sentence-transformers")
        try:
            self._model = library.SentenceTransformer(name, device=device)
        except (OSError, ValueError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise UsageError(
                f"cannot open the text encoder {name}: {reason}\nIf it has moved, give "
                "its place: Model.load(path, encoders={FIELD: FOLDER})"
            ) from None
        self._lock = threading.Lock()
        self._cache = sqlite3.connect("", check_same_thread=False, isolation_level=None)
        weakref.finalize(self, self._cache.close)
        self._cache.execute("create table vectors (digest blob primary key, vector)")
        self.probe: Array = self._model.encode([_PROBE], show_progress_bar=False)[0]

    def vectors(self, texts: list[bytes]) -> Array:
        """For distinct texts."""
        digests = [hashlib.sha256(each).digest() for each in texts]
        vectors, new = np.empty((len(texts), len(self.probe)), np.float32), []
        with self._lock:
            run = self._cache.execute
            for index, digest in enumerate(digests):
                query = "select vector from vectors where digest = ?"
                if found := run(query, [digest]).fetchone():
                    vectors[index] = np.frombuffer(found[0], np.float32)
                else:
                    new.append(index)
            if new:
                words = [texts[each].decode(errors="replace") for each in new]
                vectors[new] = self._model.encode(words, show_progress_bar=False)
                rows = ((digests[each], vectors[each].tobytes()) for each in new)
                self._cache.executemany("insert into vectors values (?, ?)", rows)
                oldest = "delete from vectors where rowid <= last_insert_rowid() - ?"
                run(oldest, [_MOST_CACHED])
        return vectors


_encoder = functools.cache(_Encoder)


@dataclass
class _Shared(Features):
    vectors: Array
    codes: Array

    def select(self, rows: Array, device: Device) -> Tensor:
        return on(device, self.vectors[self.codes[rows]])


class PretrainedStats(NamedTuple):
    # Both are empty until calibration.
    probe: Array = np.zeros(0, np.float32)
    centre: Array = np.zeros(0, np.float32)
    spread: Array = np.array(1.0)


class Pretrained(FieldEncoder):
    """The encoder stays as it is, and out of the checkpoint. No text gives zeros."""

    stats: PretrainedStats

    def __init__(self, config: Config, name: str) -> None:
        super().__init__(config)
        self.name = name
        self.adopt(PretrainedStats())

    def adopt(self, stats: PretrainedStats) -> None:
        self.stats = stats
        self.set_width(max(len(stats.probe), 1))

    def calibrate(self, column: Strings, scope: Scope) -> None:
        encoder = _encoder(self.name, str(scope.device))
        texts = column.take(np.flatnonzero(column.lengths)).distinct()[0]
        vectors = encoder.vectors(texts.tolist())
        # The mean of a few would tell what they were.
        centre = vectors.mean(0) if len(vectors) >= 20 else 0 * encoder.probe
        spread = np.sqrt(np.mean((vectors - centre) ** 2)) if len(vectors) else 0
        self.adopt(PretrainedStats(encoder.probe, centre, np.array(spread or 1.0)))

    def prepare(self, column: Strings, scope: Scope) -> Features:
        (probe, centre, spread), (texts, codes) = self.stats, column.distinct()
        if not len(probe):
            return _Shared(np.zeros((len(texts), 1), np.float32), codes)
        encoder = _encoder(self.name, str(scope.device))
        gap = np.inf if probe.shape != encoder.probe.shape else probe - encoder.probe
        if np.linalg.norm(gap) > 0.01 * np.linalg.norm(probe):
            raise UsageError(
                f"{self.name} is not the encoder that '{self.label}' was trained with"
            )
        rows = np.flatnonzero(texts.lengths)
        vectors = np.zeros((len(texts) + 1, len(probe)), np.float32)
        vectors[rows] = (encoder.vectors(texts.take(rows).tolist()) - centre) / spread
        return _Shared(vectors, np.where(column.mask(), codes, len(texts)))

    def forward(self, features: Tensor) -> Term:
        return Term(features, self.weight)
