"""What every generated model can do: calibrate, fit, predict, evaluate, save, load."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from . import checkpoint, description, preparing, training
from .arrays import Array
from .batch import BaseBatch
from .errors import CheckpointError, UsageError
from .forest import Forest
from .nn.calibrated import Calibrated
from .nn.config import Config
from .nn.heads import Head
from .nn.prepared import on
from .preparing import Prepared
from .schema import Schema
from .training import Epoch, Examples, Schedule

# Records go through the network this many at a time when no gradient is needed.
_INFERENCE_BATCH = 512
_PREPARED_AT_ONCE = 8192


class BaseModel(Calibrated):
    # Whether the model has been calibrated.
    stats: Array

    def __init__(
        self,
        config: Config,
        batch: type[BaseBatch],
        network: nn.Module,
        heads: Sequence[Head],
    ) -> None:
        super().__init__()
        self.config = config
        self.network = network
        self.heads = nn.ModuleList(heads)
        self.stats = np.array(False)
        self._batch = batch
        for field, module in self._field_modules().items():
            module.bind(field)
        for head in heads:
            head.bind(batch.schema)

    def forward(self, data: BaseBatch) -> dict[str, Tensor]:
        """Logits or values by target name; with no target, the "embedding"."""
        return self._outputs(self.embed(data))

    def embed(self, data: BaseBatch) -> Tensor:
        """One vector for each record: (records, dim)."""
        return self._embed(self._prepare(data), None)

    def loss(self, data: BaseBatch) -> Tensor:
        """The sum of the targets' mean losses, for a training loop of your own."""
        return self._examples(data).loss(np.arange(len(data)))

    def calibrate(self, data: BaseBatch) -> Self:
        """Learn number scales, vocabularies and class lists from the data.

        This may replace parameters, so it comes before making an optimiser.
        """
        forest = self._forest(data)
        if not len(forest):
            raise UsageError("there are no records to calibrate on")
        preparing.calibrate(forest, self._field_modules())
        for head in self._heads():
            head.calibrate(forest)
        self.stats = np.array(True)
        return self

    def fit(
        self,
        data: BaseBatch,
        valid: BaseBatch | None = None,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        seed: int = 0,
        progress: bool = True,
    ) -> list[Epoch]:
        """Train for at most `epochs`, and keep the weights that validated best.

        Without `valid`, a tenth of `data` is held out. Settings that are not given
        follow the size of the data. Calibrates first, if that has not been done.
        """
        self._require_labels(data, "the training data")
        if valid is not None:
            self._require_labels(valid, "the validation data")
        rng = np.random.default_rng(seed % 2**64)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            if not self.stats:
                self.calibrate(data)
            examples = self._examples(data)
            if valid is None:
                examples, held_out = examples.split(rng)
            else:
                held_out = self._examples(valid)
            size = len(examples.records)
            schedule = Schedule.choose(size, epochs, batch_size, learning_rate)
            return training.train(self, examples, held_out, schedule, rng, progress)

    def predict(self, data: BaseBatch) -> list[dict[str, Any]]:
        """One row for each record: each target's value, and its class probabilities."""
        outputs = self._infer(data)
        columns = {} if self._heads() else {"embedding": outputs["embedding"].tolist()}
        for head in self._heads():
            columns |= head.predictions(head.estimates(outputs[head.name]))
        rows = zip(*columns.values(), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def evaluate(self, data: BaseBatch) -> dict[str, dict[str, Any]]:
        """Each target's scores, with those of a "baseline" that ignores the record."""
        self._require_labels(data, "the data")
        outputs, report = self._infer(data), {}
        for head in self._heads():
            records, labels = head.labels(self._forest(data))
            estimates = head.estimates(outputs[head.name])[records]
            baseline = np.broadcast_to(head.baseline(), estimates.shape)
            report[head.name] = {
                "records": len(records),
                **head.scores(estimates, labels),
                "baseline": head.scores(baseline, labels),
            }
        return report

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the config, calibration and weights to one safetensors file."""
        names = self._stored_names()
        tensors = {names[key]: value for key, value in self.state_dict().items()}
        header = {"config": asdict(self.config), "model": self._describe()}
        checkpoint.write(path, header, tensors)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a checkpoint. The model is on the CPU, in evaluation mode."""
        header, tensors = checkpoint.read(path)
        constructor: Any = cls
        try:
            with torch.random.fork_rng(devices=[]):
                model: Self = constructor(Config(**header["config"]))
                changes = list(
                    description.differences(header["model"], model._describe())
                )
                if not changes:
                    names = model._stored_names()
                    model.load_state_dict({key: tensors[names[key]] for key in names})
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise CheckpointError(
                f"{path}: the checkpoint is damaged ({error})"
            ) from None
        if changes:
            listed = "; ".join(changes[:5]) + ("; and more" if changes[5:] else "")
            raise CheckpointError(
                f"{path}: made for another schema or options: {listed}"
            )
        return model.eval()

    @property
    def _schema(self) -> Schema:
        # Held through a class, so that a copy of the model shares it.
        return self._batch.schema

    def _heads(self) -> list[Head]:
        return [head for head in self.heads if isinstance(head, Head)]

    def _prediction_columns(self) -> list[tuple[str, str | None]]:
        """The keys of `predict`'s rows, with the class for each probability."""
        columns: list[tuple[str, str | None]] = []
        for head in self._heads():
            for key, (value,) in head.predictions(head.baseline()[None]).items():
                parts = value if key != head.name else [None]
                columns += [(key, part) for part in parts]
        return columns or [("embedding", None)]

    def _field_modules(self) -> preparing.Modules:
        return preparing.field_modules(self.network, self._schema)

    def _describe(self) -> dict[str, Any]:
        return description.describe(self.network, self._heads(), self._schema)

    def _stored_names(self) -> dict[str, str]:
        return description.stored_names(self, self.network, self._heads(), self._schema)

    def _forest(self, data: BaseBatch) -> Forest:
        if not isinstance(data, self._batch):
            raise TypeError(
                f"expected a batch from this package, got {type(data).__name__}"
            )
        return data._forest

    def _prepare(self, data: BaseBatch) -> Prepared:
        prepared = preparing.prepare(self._forest(data), self._field_modules())
        return prepared if data.device.type == "cpu" else prepared.to(data.device)

    def _embed(self, prepared: Prepared, records: Array | None) -> Tensor:
        nothing = next(self.parameters()).new_zeros(0, self.config.dim)
        embedding: Tensor = self.network(prepared.select(records, nothing))
        return embedding

    def _outputs(self, embedding: Tensor) -> dict[str, Tensor]:
        outputs = {head.name: head(embedding) for head in self._heads()}
        return outputs or {"embedding": embedding}

    def _infer(self, data: BaseBatch) -> dict[str, Tensor]:
        """The outputs for any number of records, on the CPU, in bounded memory."""
        parts = []
        with self._evaluating():
            for start in range(0, max(len(self._forest(data)), 1), _PREPARED_AT_ONCE):
                whole = len(data) <= _PREPARED_AT_ONCE
                some = data if whole else data[start : start + _PREPARED_AT_ONCE]
                prepared = self._prepare(some)
                for records in training.batches(np.arange(len(some)), _INFERENCE_BATCH):
                    parts.append(self._outputs(self._embed(prepared, records)))
        return {name: torch.cat([p[name] for p in parts]).cpu() for name in parts[0]}

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        was_training = self.training
        if was_training:
            self.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            if was_training:
                self.train()

    def _require_labels(self, data: BaseBatch, what: str) -> None:
        forest = self._forest(data)
        if not self._heads():
            raise UsageError("this model has no target; compile it with --target FIELD")
        if not len(forest):
            raise UsageError(f"{what} has no records")
        for head in self._heads():
            if not len(head.labels(forest).records):
                raise UsageError(f"no record of {what} has a value for '{head.name}'")

    def _examples(self, data: BaseBatch) -> Examples:
        prepared, forest = self._prepare(data), self._forest(data)
        targets = []
        labelled = np.zeros(len(forest), bool)
        for head in self._heads():
            records, labels = head.labels(forest)
            label_of = np.full(len(forest), -1)
            label_of[records], labelled[records] = np.arange(len(records)), True
            targets.append((head, label_of, labels))

        def loss(records: Array) -> Tensor:
            embedding = self._embed(prepared, records)
            device, total = embedding.device, embedding[:0].sum()
            for head, label_of, labels in targets:
                rows = np.flatnonzero(label_of[records] >= 0)
                output = head(embedding)[on(device, rows)]
                losses = head.losses(
                    output, on(device, labels[label_of[records[rows]]])
                )
                total = total + losses.sum() / max(len(rows), 1)
            return total

        return Examples(np.flatnonzero(labelled), loss)
