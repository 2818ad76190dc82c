"""A model's outputs without gradients, and what says which example each is for."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..data.batch import BaseBatch, Examples
from ..data.columns import Array, batches
from ..data.records import python_values
from ..data.selection import gather
from ..imports import has_tools, need
from .preparing import Prepared

# In double precision, by the target's name; or with no heads, the "embedding".
Outputs = dict[str, Array]
# Examples are featurised, and go through the network, this many at a time.
PREPARED_AT_ONCE, _EMBEDDED_AT_ONCE = 2048, 512
# The networks that were taken out of training mode, and how many calls rely on that.
_BORROWERS: Counter[nn.Module] = Counter()
_LOCK = threading.Lock()


def through(heads: Any, embedding: Tensor) -> dict[str, Tensor]:
    return {head.name: head(embedding) for head in heads} or {"embedding": embedding}


def infer(prepared: Prepared, networks: list[nn.Module], heads: Any) -> Outputs:
    # The tools have a way around torch's cost per call, for a few examples.
    tool = has_tools() and need("tools.serve.arrays")
    if tool and (few := tool.outputs(prepared, networks, heads)):
        return dict(few)
    lots = batches(np.arange(len(prepared.masked.forest)), _EMBEDDED_AT_ONCE)
    with torch.no_grad(), evaluating(networks):
        return _joined([through(heads, prepared.embed(networks, e)) for e in lots])


def by_own_methods(model: Any, data: BaseBatch, heads: Any) -> Outputs:
    lots = (data[each] for each in batches(np.arange(len(data)), _EMBEDDED_AT_ONCE))
    with torch.no_grad(), evaluating([model]):
        parts = [model(e) if heads else {"embedding": model.embed(e)} for e in lots]
    return _joined(parts)


def _joined(parts: list[dict[str, Tensor]]) -> Outputs:
    whole = {name: torch.cat([each[name] for each in parts]) for name in parts[0]}
    return {name: each.cpu().double().numpy() for name, each in whole.items()}


def identifiers(examples: Examples, key: str | None) -> dict[str, Any]:
    """What says which example is which, where its place does not: facts, and keys."""
    schema, sources = examples.forest.schema, {}
    if schema.item or schema.grouping or schema.joins or examples.filtered:
        sources = need("data.shaping").identifiers(examples)
    sources |= {each: schema.find(each) for each in [examples.key or key] if each}
    return sources | {"cutoff": "cutoff"} if "cutoff" in examples.facts else sources


def values_of(source: Any, examples: Examples) -> list[Any]:
    """An identifier's value in each example."""
    if isinstance(source, str):
        return list(need("data.shaping").shown_fact(source, examples))
    values = [None] * len(examples)
    for column, scalar, owners, _, _ in gather(examples.forest, source):
        for owner, value in zip(owners, python_values(column, scalar), strict=True):
            values[owner] = value
    return values


@contextmanager
def evaluating(networks: Sequence[nn.Module]) -> Iterator[None]:
    """Of calls that overlap, only the last puts a network back in training mode."""
    with _LOCK:
        borrowed = [e.eval() for e in networks if e.training or e in _BORROWERS]
        _BORROWERS.update(borrowed)
    try:
        yield
    finally:
        with _LOCK:
            _BORROWERS.subtract(borrowed)
            for each in borrowed:
                if not _BORROWERS[each]:
                    del _BORROWERS[each.train()]
