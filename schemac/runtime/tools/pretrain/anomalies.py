"""`anomalies`: how odd each example is, and why."""

from typing import Any

from ...data.batch import BaseBatch
from ...model import BaseModel
from ...nn.heads import Columns
from ..serve.rows import Row, RowMaker, rows_of
from .reasons import TYPES, reasons_in
from .storage import Stored
from .surprises import lots_of


def of_model(model: BaseModel, data: BaseBatch) -> list[Row]:
    maker = RowMaker(model, model.examples_of(data), (), Anomalies(model))
    return rows_of(maker.columns(data, as_json=True))


class Anomalies:
    def __init__(self, model: BaseModel) -> None:
        self._model, self._stored = model, Stored.of(model)
        self.types: dict[str, Any] = {"anomaly_score": float, "reasons": [TYPES]}
        self.parts: dict[str, Any] = dict.fromkeys(self.types, ())

    def __call__(self, batch: BaseBatch, as_json: bool) -> Columns:
        scores, reasons = [], []
        for lot in lots_of(self._model, self._stored.decoders, batch.examples):
            scores += self._stored.scoring.scores(lot.measures()).tolist()
            reasons += reasons_in(lot)
        return {"anomaly_score": scores, "reasons": reasons}
