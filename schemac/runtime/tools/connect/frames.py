"""Predictions as a pandas data frame."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from ...data.batch import BaseBatch
from ...model import BaseModel
from ..extras import optional
from ..serve.rows import Flat, RowMaker


def of_model(model: BaseModel, data: Iterable[BaseBatch], keep: Sequence[str]) -> Any:
    """With the columns that `predict` writes to CSV, and values of their own types."""
    pandas = optional("pandas", "predict_frame")
    batches = iter([data] if isinstance(data, BaseBatch) else data)
    if (first := next(batches, None)) is None:
        return pandas.DataFrame()
    keep = [keep] if isinstance(keep, str) else keep
    like = model.examples_of(first if isinstance(first, BaseBatch) else data)
    maker = RowMaker(model, like, keep)
    flat = Flat.of(maker, with_errors=True)
    rows = maker.rows(itertools.chain([first], batches), as_json=False)
    columns = list(zip(*map(flat.cells, rows), strict=True)) or [()] * len(
        flat.headings
    )
    if not any(columns[-1]):
        columns.pop()
    named = zip(flat.headings, columns, strict=False)
    return pandas.DataFrame({name: _series(pandas, own) for name, own in named})


def _series(pandas: Any, values: Sequence[Any]) -> Any:
    """Beside a null, pandas would make floats of integers, and so round ids."""
    kinds = {*map(type, values)}
    is_exact = type(None) in kinds and kinds & {int, bool} and len(kinds) == 2
    return pandas.array(values) if is_exact else pandas.Series(values)
