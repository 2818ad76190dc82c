"""Scoring a few examples, for which torch's cost per call would outweigh the work.

The generated `forward` methods run as they are, but on arrays, with `stand_ins` for the
modules. A network with a hook, or with a part that has no stand-in, is left to torch.
"""

import weakref
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
from torch import Tensor, nn

from ...data.columns import Array
from ...nn.inputs import ListFeatures
from ...nn.preparing import Prepared
from . import stand_ins
from .stand_ins import StandIn, Unsupported

# With more rows than this, torch's matrix products make up for its overhead.
_MOST_ROWS = 2000
# Below a cycle's last level. Having no rows, it needs no width.
_NOTHING = np.zeros((0, 0), np.float32)
Make = Callable[[Any], StandIn]


class _Mirror:
    """Some modules' stand-in, and what must stay the same for that to hold."""

    def __init__(self, roots: Sequence[nn.Module], make: Make) -> None:
        modules = [each for root in roots for each in root.modules()]
        # It is kept for as long as the first root lives, so it must not hold that.
        self._inner, self._attributes = modules[1:], [*map(vars, modules)]
        hooks = [(m._forward_hooks, m._forward_pre_hooks) for m in modules]
        self._sized: list[Any] = [
            *self._attributes,
            *chain(*hooks),
            *(m._modules for m in modules),
        ]
        self._children = [m._modules.values() for m in modules if m._modules]
        own = (vars(each)["_parameters"].values() for each in modules)
        self._parameters = [e for e in own if e and all(p is not None for p in e)]
        # Its views keep the weights' memory, so no new weight gets the same address.
        self.run: StandIn | None
        try:
            self.run = make(roots)
        except Unsupported:
            self.run = None
        self.state = self.state_of(roots)

    def state_of(self, roots: Sequence[nn.Module]) -> list[object]:
        """It is taken at every call, so its loops are all the interpreter's own."""
        return [
            type(roots[0]),
            *roots[1:],
            *map(type, self._inner),
            *chain(*self._children),
            *map(len, self._sized),
            *map(Tensor.data_ptr, chain(*self._parameters)),
        ]


_MIRRORS: weakref.WeakKeyDictionary[nn.Module, _Mirror] = weakref.WeakKeyDictionary()


def outputs(
    prepared: Prepared, networks: Sequence[nn.Module], heads: nn.ModuleList
) -> dict[str, Array] | None:
    """What `inference` gets from torch; None where it must ask torch."""
    if _size(prepared) > _MOST_ROWS or prepared.device.type != "cpu":
        return None
    try:
        mirror = _mirror_of(networks, stand_ins.generated)
        finish = _mirror_of([heads], lambda own: stand_ins.heads(own[0])).run
    except (AttributeError, KeyError):
        # torch has no public way to see a module's hooks, and may change its own.
        return None
    if not (mirror.run and finish):
        return None
    inputs = prepared.select(None, None, _NOTHING)
    try:
        embedding = mirror.run(inputs)
    except (TypeError, AttributeError):
        # An edited `forward` needs real tensors.
        mirror.run = None
        return None
    if (count := len(networks)) > 1:
        each = embedding.reshape(len(embedding), count, embedding.shape[1] // count)
        embedding = np.add.reduce(each, 1) / count
    found: dict[str, Array] = finish(embedding)
    return found


def _size(prepared: Prepared) -> int:
    """The rows of all the tables, and the items of all the lists of scalars."""
    features = (getattr(each, "first", each) for each in prepared.features.values())
    lists = [c.lists for c in features if type(c) is ListFeatures]
    items = sum(int(each.offsets[-1]) for each in lists)
    return items + sum(len(visit.rows) for visit in prepared.masked.visits)


def _mirror_of(roots: Sequence[nn.Module], make: Make) -> _Mirror:
    mirror = _MIRRORS.get(roots[0])
    if mirror is None or mirror.state != mirror.state_of(roots):
        mirror = _MIRRORS[roots[0]] = _Mirror(roots, make)
    return mirror
