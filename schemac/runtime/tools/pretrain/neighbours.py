"""`neighbours`: the examples whose embeddings are nearest, by cosine."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ...data.batch import BaseBatch
from ...data.columns import Array
from ...model import BaseModel
from ...nn.heads import Columns
from ...schema.errors import UsageError
from ..serve.rows import NO_HEADS, Row, RowMaker, Source, copied, rows_of, sources_of

_SIMILARITIES_AT_ONCE = 2**24


def of_model(model: BaseModel, data: BaseBatch, among: Any, k: int) -> list[Row]:
    """A neighbour's "index" is its place in the batch."""
    among = data if among is None else among
    like = model.examples_of(data)
    sources = sources_of(model, model.examples_of(among), (), ("index", "similarity"))
    answers = Neighbours(model, [among], sources, k, among is data)
    answers.known = {"index": list(range(len(among))), **answers.known}
    return rows_of(RowMaker(model, like, (), answers).columns(data, as_json=True))


class Neighbours:
    """If `is_same`, the examples to come are those of `among`, in order."""

    def __init__(
        self,
        model: BaseModel,
        among: Iterable[BaseBatch],
        sources: Mapping[str, Source],
        k: int,
        is_same: bool,
        as_json: bool = True,
    ) -> None:
        if k < 1:
            raise UsageError("k must be at least 1")
        self._model, self._is_same, self._done = model, is_same, 0
        self.parts: dict[str, Any] = {"neighbours": ()}
        self.types: dict[str, Any] = {"neighbours": [{**sources, "similarity": float}]}
        # What says which each of them is.
        self.known: Columns = {name: [] for name in sources}
        vectors = [torch.zeros(0, model.config.dim)]
        for batch in among:
            vectors.append(self._embed(batch))
            for name, values in copied(sources, batch, as_json).items():
                self.known[name] += values
        self._vectors = torch.cat(vectors)
        self._count = min(k, len(self._vectors) - is_same)

    def __call__(self, batch: BaseBatch, as_json: bool) -> Columns:
        if not len(batch):
            return {"neighbours": []}
        if not len(self._vectors):
            raise UsageError("there are no examples to look among")
        found: list[list[Row]] = []
        size = max(_SIMILARITIES_AT_ONCE // len(self._vectors), 1)
        for some in torch.split(self._embed(batch), size):
            similarities = some @ self._vectors.T
            if self._is_same:
                similarities.diagonal(self._done).fill_(-torch.inf)
            self._done += len(some)
            values, places = similarities.topk(self._count)
            found += map(self._listed, places.tolist(), values.double().numpy())
        return {"neighbours": found}

    def _listed(self, places: list[int], similarities: Array) -> list[Row]:
        columns = {n: [own[each] for each in places] for n, own in self.known.items()}
        return rows_of(
            columns | {"similarity": similarities.round(6).clip(-1, 1).tolist()}
        )

    def _embed(self, batch: BaseBatch) -> Tensor:
        vectors = self._model.infer(batch, NO_HEADS)["embedding"]
        return F.normalize(torch.from_numpy(vectors)).float()
