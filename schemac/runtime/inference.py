"""A model's outputs for any number of examples, in bounded memory."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from . import online
from .arrays import Array, batches, join
from .examples.examples import Examples
from .preparing import Prepared

# In double precision, by the target's name; or with no heads, the "embedding".
Outputs = dict[str, Array]

# Examples are featurised, and go through the network, this many at a time.
_PREPARED_AT_ONCE, _EMBEDDED_AT_ONCE = 2048, 512
# The networks that were taken out of training mode, and how many calls rely on that.
_BORROWERS: Counter[nn.Module] = Counter()
_LOCK = threading.Lock()


def through(heads: nn.ModuleList, embedding: Tensor) -> dict[str, Tensor]:
    outputs = {str(head.name): head(embedding) for head in heads}
    return outputs or {"embedding": embedding}


def infer(
    examples: Examples,
    prepare: Callable[[Examples], Prepared],
    networks: Sequence[nn.Module],
    heads: nn.ModuleList,
) -> Outputs:
    parts: list[Outputs] = []
    for places in batches(np.arange(len(examples)), _PREPARED_AT_ONCE):
        is_all = len(places) == len(examples)
        prepared = prepare(examples if is_all else examples.view(places))
        few = online.outputs(prepared, networks, heads)
        parts += _by_torch(prepared, networks, heads) if few is None else [few]
    return {name: join([each[name] for each in parts]) for name in parts[0]}


def _by_torch(
    prepared: Prepared, networks: Sequence[nn.Module], heads: nn.ModuleList
) -> list[Outputs]:
    with torch.no_grad(), _evaluating(networks):
        parts = [
            through(heads, prepared.embed(networks, records))
            for records in batches(np.arange(len(prepared)), _EMBEDDED_AT_ONCE)
        ]
    return [{n: v.cpu().double().numpy() for n, v in each.items()} for each in parts]


@contextmanager
def _evaluating(networks: Sequence[nn.Module]) -> Iterator[None]:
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
