"""Explanations as a column of rows."""

from typing import Any

from ...data.batch import BaseBatch, Examples
from ...model import BaseModel
from ...nn.heads import Columns
from ..explain.explaining import explain
from ..explain.subject import predictor


class Explanations:
    """`usual` are the examples that lend their values, if there are any."""

    def __init__(self, model: BaseModel, usual: Examples | None) -> None:
        predictor(model)
        model.require_trained(model.heads)
        self._model, self._usual = model, usual
        self.types: dict[str, Any] = {"explanation": str}
        self.parts: dict[str, Any] = {"explanation": ()}

    def __call__(self, batch: BaseBatch, as_json: bool) -> Columns:
        subject = predictor(self._model, batch.device)
        found = explain(batch.examples, self._usual or batch[:0].examples, subject)
        names = [head.name for head in subject.heads]
        rows = [{n: next(found).to_json() for n in names} for _ in range(len(batch))]
        return {"explanation": rows}
