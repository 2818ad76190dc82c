"""Taking made-up records every way that a request may go, to compile the kernels."""

import io
from contextlib import suppress
from typing import Any

import numpy as np

from ...data.batch import BaseBatch, Examples
from ...data.cutoffs import clocks_of
from ...data.shaping import with_facts
from ...schema.errors import UsageError
from ..sample.sampler import sample_records
from .reading import listening
from .requests import json_records
from .rows import sources_of
from .scoring import Scorer

_RECORDS = 64
# Enough for the network to run in torch, and not only on arrays.
_MANY = 2048


def warm(scorer: Scorer) -> tuple[list[str], Examples]:
    """Returns the names of its columns, and some examples."""
    model, answers = scorer.model, scorer.answers
    with listening():
        for as_json in (False, True):
            data = _sample(scorer, as_json)
        examples, most = data.examples, scorer.most_examples
        for count in (1, _RECORDS if most < _MANY else _MANY):
            some = examples.take(np.arange(min(count, most)) % len(examples))
            answers(model.batch_class(some, (), scorer.device), True)
    sources = sources_of(model, examples, scorer.keep, answers.parts)
    return [*sources, *answers.parts], examples


def _sample(scorer: Scorer, as_json: bool) -> BaseBatch:
    model, reader = scorer.model, scorer.reading.reader
    tables: dict[str, Any] = {}
    for name, own in reader.readers.items():
        own.write(
            sample_records(model, _RECORDS, 0, name), file := io.BytesIO(), as_json
        )
        tables[name] = (
            json_records(file.getvalue(), own) if as_json else file.getvalue()
        )
        # Telling one record from a file has kernels of its own.
        with suppress(UsageError):
            own.load(tables[name] if as_json else [tables[name]])
    records, schema = tables.pop(""), model.schema
    own_time = getattr(schema, "time", None)
    is_own = own_time and scorer.reading.options.get("cutoff") == own_time
    data: BaseBatch = reader.load(
        records, joins=tables or None, cutoff=own_time if is_own else None
    )
    if is_own or not clocks_of(schema):
        return data
    return type(data)(with_facts(data.examples, cutoff=data.examples.facts["newest"]))
