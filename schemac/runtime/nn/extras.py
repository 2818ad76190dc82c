"""Inputs that are no fields: earlier labels, and columns of a label table.

They are known only when training, so they join the root's product from outside the
generated code. A checkpoint lists them in `TrainingState.inputs`.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn

from ..data.batch import Examples
from ..data.columns import Array, Column, Numbers, Strings
from ..data.forecast import Forecast
from ..leaves.base import Calibrated
from ..leaves.number import Number
from ..leaves.text import Text
from ..schema.errors import UsageError
from ..schema.tables import Field
from .keyed import Keyed
from .network import encoders_of
from .preparing import Masked

# A forecast's earlier labels: the last few one by one, and the mean of these many.
WINDOWS = 12


class Extra(Keyed):
    """`source` says where its values come from, and whether they are numbers."""

    has_path = False

    def __init__(self, name: str, source: Mapping[str, Any], config: Any) -> None:
        is_text = source.get("kind") == "category"
        super().__init__(
            f"({name})", Text(config) if is_text else Number(config, False)
        )
        self.name, self.source = name, source

    def survey(self, column: Column, records: Array) -> None:
        # Its remark would suggest `--as`, which is for fields.
        super().survey(column, records)


class _Joining:
    """Gives a product the extra parts. As an object, it is copied with the model."""

    def __init__(self, extras: Mapping[str, Extra]) -> None:
        self.extras = extras

    def __call__(self, product: nn.Module, arguments: tuple[Any, ...]) -> Any:
        rows = arguments[0]
        return *arguments, *(e(getattr(rows, n)) for n, e in self.extras.items())


def attach(model: Any) -> None:
    """Give each of the model's networks the inputs that its state lists."""
    schema, wanted = model.schema, model.training_state.inputs
    root = schema.example_type
    first: dict[str, Any] = {}
    for network in model.networks:
        encoder: Any = encoders_of(network, schema)[root]
        if not hasattr(encoder, "_extras"):
            encoder._extras = {}
            encoder.combine.register_forward_pre_hook(_Joining(encoder._extras))
        extras = encoder._extras
        if {each.name: each.source for each in extras.values()} != wanted:
            for attribute in [*extras]:
                delattr(encoder, attribute)
                del extras[attribute]
            for index, (name, source) in enumerate(wanted.items()):
                extra = extras[attribute := f"_input{index}"] = Extra(
                    name, source, model.config
                )
                extra.bind(extra.field_in(root, attribute))
                _calibrate_like(extra, first.get(attribute))
                extra.to(encoder.combine.bias).train(network.training)
                encoder.add_module(attribute, extra)
        first = first or extras


def _calibrate_like(module: nn.Module, other: nn.Module | None) -> None:
    others: Any = dict(other.named_modules()) if other else {}
    for name, part in module.named_modules():
        if isinstance(part, Calibrated) and name in others:
            part.adopt(others[name].stats)


def columns(examples: Examples, masked: Masked) -> dict[Field, Column]:
    """For all the rows of the root's table, which in a cycle are not all examples."""
    forest, modules = masked.forest, masked.modules
    places = np.full(forest.sizes[forest.root.index], -1)
    places[forest.roots] = np.arange(len(forest))

    @functools.cache
    def earlier(text: str, horizon: int) -> Array:
        windows = Forecast(text, examples.forest.schema).windows(examples.forest)
        return windows.earlier(examples.facts["cutoff"], horizon, WINDOWS)

    def column(extra: Extra) -> Column:
        source = extra.source
        if not len(examples):
            return Strings.of([]) if extra.reads == "strings" else Numbers(np.zeros(0))
        if "forecast" not in source:
            if not hasattr(examples.table, "input"):
                raise UsageError(missing(source))
            own: Column = examples.table.input(source, examples)
            return own
        labels = earlier(source["forecast"], source["horizon"])[
            :, slice(*source["windows"])
        ]
        counts = (~np.isnan(labels)).sum(1)
        return Numbers(np.nansum(labels, 1) / np.maximum(counts, 1), present=counts > 0)

    extras = {f: each for f, each in modules.items() if isinstance(each, Extra)}
    return {
        field: column(each).take_or_absent(places) for field, each in extras.items()
    }


def missing(source: Mapping[str, Any]) -> str:
    if "column" in source:
        return (
            f"the model reads the column '{source['column']}' of a table; give "
            "--labels FILE (labels=..., inputs=[...])"
        )
    return (
        f"the model reads earlier labels of '{source['label']}'; give a table that has "
        "them: --past-labels FILE (past_labels=..., label=..., horizon=...)"
    )
