"""What every generated model can do: calibrate, fit, predict, evaluate, save, load."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from . import assembly, evaluation, inference, preparing, remarks, scoring, visible
from .arrays import Array
from .batch import BaseBatch
from .checkpoints import additions, storing
from .checkpoints.describing import Parts
from .checkpoints.provenance import Provenance
from .config import Config
from .drawing import Node, draw
from .errors import UsageError, note
from .examples.examples import Examples
from .exporting import writing
from .exporting.layout import Layout
from .fitting import guards, schedule
from .fitting.judging import Epoch
from .fitting.loop import Loop
from .fitting.objective import Objective
from .fitting.options import FitOptions
from .fitting.plans import Plan, Planning
from .fitting.randomness import seeded
from .fitting.ranks import Ranks
from .inspecting import histograms
from .inspecting.explaining import explain
from .inspecting.importance import importance
from .inspecting.subject import Subject
from .nn.calibrated import Calibrated
from .nn.field import Remark
from .nn.heads import Head
from .nn.tasks import COLUMN_TASKS, TASKS, Inferred
from .outlines import model_outline
from .preparing import Prepared
from .scale import streaming
from .scale.dataset import BaseDataset
from .scale.distributed import current_ranks
from .scale.survey import Survey, in_memory
from .schema import Field, Schema
from .settled import Settled
from .targets import Target

Data = BaseBatch | BaseDataset[Any]
_NO_HEADS = nn.ModuleList()
_MOST_LINES = 100


class BaseModel(Calibrated):
    # `_settled`, as it is stored.
    stats: Array

    def __init__(
        self,
        config: Config,
        batch: type[BaseBatch],
        network: nn.Module,
        heads: Sequence[Head],
        encoders: Mapping[str, nn.Module] | None = None,
    ) -> None:
        super().__init__()
        self.config = config
        self.network = network
        # Networks like it that `fit` adds on small data. Their embeddings are averaged.
        self.twins = nn.ModuleList()
        self.heads = nn.ModuleList(heads)
        self._batch = batch
        self._tasks = {head.name: type(head).__name__ for head in heads}
        self._custom = dict(encoders or {})
        assembly.assemble(network, batch.schema, config, self._custom)
        self._provenance = Provenance()
        self.adopt(Settled().stored())
        for head in heads:
            head.bind(batch.schema)

    def __repr__(self) -> str:
        return draw(self._outline(), "<>", _MOST_LINES)

    def forward(self, data: BaseBatch) -> dict[str, Tensor]:
        """Logits or values by target name; with no target, the "embedding"."""
        return inference.through(self.heads, self.embed(data))

    def embed(self, data: BaseBatch) -> Tensor:
        """One vector for each example: (examples, dim)."""
        prepared = self._prepare(self._examples(data), data.device)
        return prepared.embed(self._networks(), None)

    def loss(self, data: BaseBatch) -> Tensor:
        """The sum of the targets' mean losses, for a training loop of your own."""
        objective = self._objective(data)
        embedding = objective.prepared.embed(self._networks(), None)
        return objective.loss(embedding, np.arange(len(data)))

    def calibrate(self, data: Data, *, only_new: bool = False) -> Self:
        """Learn number scales, vocabularies and class lists from the data.

        Each column of its label table gets a head. This may replace parameters, so it
        comes before making an optimiser. `only_new` leaves alone all that a checkpoint
        brought, and calibrates what the schema has gained since.
        """
        examples = self._examples(self._in_memory(data, Ranks())[0])
        if not len(examples):
            raise UsageError("there are no examples to calibrate on")
        found = self._calibrate_encoders(examples, again=not only_new)
        remarks.announce(found, self._schema)
        self._calibrate_heads(examples, again=not only_new)
        self._take_profile(examples)
        return self

    def fit(
        self,
        data: Data,
        valid: Data | None = None,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        seed: int = 0,
        split_by_time: str | None = None,
        progress: bool = True,
    ) -> list[Epoch]:
        """Train for at most `epochs`, and keep the weights that validated best.

        Without `valid`, a tenth of `data` is held out: at random, or the latest by the
        field `split_by_time`. Settings that are not given follow the size of the data.
        First calibrates whatever has not been. In a process group, all ranks call this.
        """
        settings = epochs, batch_size, learning_rate, seed, split_by_time, progress
        return self._fit(data, valid, FitOptions(*settings))

    def predict(self, data: BaseBatch) -> list[dict[str, Any]]:
        """One row for each example: each target's value and class probabilities."""
        return self._rows(data, self._identities(self._examples(data)))

    def evaluate(
        self, data: BaseBatch | Iterable[BaseBatch]
    ) -> dict[str, dict[str, Any]]:
        """Each target's scores, with those of a "baseline" that ignores the example.

        Batches, such as `stream` gives, are scored as one, in bounded memory.
        """
        batches = [data] if isinstance(data, BaseBatch) else data
        return evaluation.report(self._heads(), batches, self._examples, self._infer)

    def importance(self, data: BaseBatch) -> dict[str, dict[str, float]]:
        """For each target, how far predictions move when each field is shuffled.

        The most important path comes first. No labels are needed.
        """
        return importance(self._examples(data), self._predictor(data.device))

    def explain(self, data: BaseBatch, index: int) -> dict[str, dict[str, Any]]:
        """For each target, a small part of `data[index]` that keeps its prediction.

        The other examples show what is usual, so give some hundreds.
        """
        chosen = self._examples(data[operator.index(index)])
        found = explain(chosen, self._examples(data), self._predictor(data.device))
        return {each.head.name: each.to_json() for each in found}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the config, calibration and weights to one safetensors file."""
        storing.save(path, self)

    def export(
        self, path: str | os.PathLike[str], *, max_depth: int | None = None
    ) -> dict[str, Any]:
        """Write the network and heads as a .onnx or .pt2 file, and describe it.

        A recursive schema needs `max_depth`: the levels that the file takes.
        """
        layout = Layout(self.network, self._schema, max_depth)
        return writing.write(path, self._networks(), self.heads, layout)

    def export_inputs(
        self, data: BaseBatch, *, max_depth: int | None = None
    ) -> dict[str, Array]:
        """What the file that `export` writes takes for these examples, by name."""
        layout = Layout(self.network, self._schema, max_depth)
        return layout.arrays(self._prepare(self._examples(data), torch.device("cpu")))

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        encoders: Mapping[str, nn.Module] | None = None,
        *,
        migrate: bool = False,
    ) -> Self:
        """Read a checkpoint. The model is on the CPU, in evaluation mode.

        `encoders` are as when it was made. They get their weights from the file. It may
        be from an earlier schema, if it predicts the same on that schema's records.
        With `migrate`, it need not.
        """
        constructor: Any = cls
        custom = [encoders] if encoders else []
        model: Self = storing.load(path, lambda c: constructor(c, *custom), migrate)[0]
        return model.eval()

    def adopt(self, stats: Array) -> None:
        """Take over what was settled, and make the networks and heads it calls for."""
        self.stats, self._settled = stats, Settled.of(stats)
        del self.twins[self._settled.members - 1 :]
        while len(self.twins) < self._settled.members - 1:
            self.twins.append(self._twin())
        for name, task in self._settled.tasks.items():
            places = {head.name: index for index, head in enumerate(self._heads())}
            if name in places and isinstance(self.heads[places[name]], Inferred):
                self.heads[places[name]] = self._new_head(task, Target(name, name))
            elif name not in places and name in self._settled.columns:
                self.heads.append(self._new_head(task, Target(name, None)))

    def _twin(self) -> nn.Module:
        return assembly.twin(self.network, self._schema, self.config, self._custom)

    def _fit(self, data: Data, valid: Data | None, options: FitOptions) -> list[Epoch]:
        if valid is not None and options.split_by_time is not None:
            raise UsageError("give either validation data or a time to split by")
        ranks, rng = current_ranks(), np.random.default_rng(options.seed % 2**64)
        with seeded(options.seed, next(self.parameters()).device):
            plan = self._plan(data, valid, options.split_by_time, rng, ranks)
            with additions.frozen(self._parts(), self._settled.waiting):
                loop = Loop(self, self._networks(), plan, options, rng, ranks)
                try:
                    return loop.run()
                finally:
                    self._provenance = replace(self._provenance, epochs=loop.history())

    def _plan(
        self,
        data: Data,
        valid: Data | None,
        by_time: str | None,
        rng: np.random.Generator,
        ranks: Ranks,
    ) -> Plan:
        data, survey = self._in_memory(data, ranks)
        valid = None if valid is None else self._in_memory(valid, ranks)[0]
        examples = self._examples(data)
        self._calibrate_heads(examples, again=False)
        held_out = None if valid is None else self._examples(valid)
        guards.require_something_to_learn(self._heads(), examples, held_out)
        remarks.announce(self._calibrate_encoders(examples, again=False), self._schema)
        self._take_profile(examples)
        if ranks.is_first:
            guards.warn_of_leaks(self._heads(), examples, self._visible)

        ranks.unify(self)
        objective = None if survey else self._objective(data)
        if not self._settled.is_fitted:
            count = self.config.members or self._members_for(objective)
            self.adopt(replace(self._settled, is_fitted=True, members=count).stored())
            ranks.unify(self)
        judged = None if valid is None else self._objective(valid)
        planning = Planning(self._settled.members, judged, by_time, rng, ranks)
        if objective:
            return planning.in_memory(examples, objective)
        assert survey is not None
        return streaming.plan(
            planning, survey, lambda e: self._objective(self._batch(e))
        )

    def _in_memory(self, data: Data, ranks: Ranks) -> tuple[BaseBatch, Survey | None]:
        if isinstance(data, BaseDataset) and data._reader.batch is not self._batch:
            raise TypeError("expected a dataset from this package")
        return in_memory(data, self._heads(), ranks)

    def _members_for(self, objective: Objective | None) -> int:
        # A network that the user has changed is not for us to dilute.
        if (
            objective is None
            or self._custom
            or not all(each.requires_grad for each in self.parameters())
            or self._twin().state_dict().keys() != self.network.state_dict().keys()
        ):
            return 1
        return schedule.members_for(objective.labelled(), objective.prepared.work)

    def _networks(self) -> list[nn.Module]:
        return [self.network, *self.twins]

    def _new_head(self, task: str, target: Target) -> Head:
        head = TASKS[task](self.config, target.name)
        head.target = target
        head.bind(self._schema)
        return head.to(next(self.parameters())).train(self.training)

    def _calibrate_encoders(
        self, examples: Examples, again: bool
    ) -> dict[Field, Remark]:
        if not again and self._settled.suits(examples):
            self._calibrate_additions(examples)
            return {}
        if not again and self._settled.is_calibrated:
            note("note: the key or the cutoff changed, so all is calibrated again")
        self.adopt(self._settled.calibrated_on(examples).stored())
        for twin in self.twins:
            preparing.calibrate(self._visible(examples, twin))
        return preparing.calibrate(self._visible(examples))

    def _take_profile(self, examples: Examples) -> None:
        profile = histograms.profile(examples, self._subject())
        self._provenance = replace(self._provenance, profile=profile)

    def _calibrate_additions(self, examples: Examples) -> None:
        before = self._settled
        if not before.waiting:
            return
        self._settled = replace(before, waiting=[])
        try:
            parts = [self._visible(examples, each) for each in self._networks()]
        finally:
            self._settled = before
        self.adopt(
            replace(before, waiting=additions.calibrate(parts, before.waiting)).stored()
        )

    def _calibrate_heads(self, examples: Examples, again: bool) -> None:
        """Those that have labels here; unless `again`, only if they had none before."""
        before, table = self._settled, examples.table
        heads = {head.name: head for head in self._heads()}
        tasks = {
            name: (
                head.task(examples)
                if isinstance(head, Inferred)
                else type(head).__name__
            )
            for name, head in heads.items()
            if head.has_labels(examples)
        }
        columns = [
            name for name in (table.labels if table else ()) if name not in heads
        ]
        settled = replace(before, columns=[*before.columns, *columns])
        if table:
            tasks |= {name: COLUMN_TASKS[table.kind_of(name)] for name in columns}
            options = {
                "key": table.key,
                "cutoff": table.cutoff,
                "label": [*table.labels],
            }
            settled = replace(settled, table=options)
        known = {name: task for name, task in tasks.items() if task}
        self.adopt(replace(settled, tasks=before.tasks | known).stored())
        for head in self._heads():
            if head.name in known and (again or head.name not in before.tasks):
                head.calibrate(examples)
            elif head.name in known:
                additions.meet_classes(head, examples)

    @property
    def _schema(self) -> Schema:
        # Held through a class, so that a copy of the model shares it.
        return self._batch.schema

    def _heads(self) -> list[Head]:
        return [head for head in self.heads if isinstance(head, Head)]

    def _identities(self, examples: Examples) -> dict[str, list[Any]]:
        columns = scoring.identities(examples, self._settled.latest_key)
        taken = {head.name for head in self._heads()}
        return {f"_{name}" if name in taken else name: c for name, c in columns.items()}

    def _rows(
        self, data: BaseBatch, leading: dict[str, list[Any]]
    ) -> list[dict[str, Any]]:
        columns = leading | scoring.predictions(self._heads(), self._infer(data))
        rows = zip(*columns.values(), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def _outline(self) -> Node:
        return model_outline(self, self._schema, self._networks(), self._heads())

    def _subject(self, device: torch.device | None = None) -> Subject:
        def infer(examples: Examples) -> inference.Outputs:
            return self._infer(self._batch(examples, device=device))

        return Subject(self._schema, self.network, self._heads(), self._settled, infer)

    def _predictor(self, device: torch.device | None = None) -> Subject:
        if not len(self.heads):
            raise UsageError("this model has no target, so there is nothing to explain")
        return self._subject(device)

    def _parts(self) -> Parts:
        return Parts(self, self._schema, self._networks(), self._heads(), self._tasks)

    def _examples(self, data: BaseBatch) -> Examples:
        if not isinstance(data, self._batch):
            raise TypeError(
                f"expected a batch from this package, got {type(data).__name__}"
            )
        return data._examples

    def _visible(
        self, examples: Examples, network: nn.Module | None = None
    ) -> visible.Visible:
        keys = list(map(self._schema.find, self._settled.keys))
        targets = [path for h in self._heads() if (path := h.target.path(self._schema))]
        anchors = self._settled.anchors(examples)
        return visible.visible_part(
            examples.forest,
            network or self.network,
            keys,
            targets,
            anchors,
            self._settled,
        )

    def _prepare(self, examples: Examples, device: torch.device) -> Prepared:
        prepared = preparing.prepare(self._visible(examples))
        return prepared if device.type == "cpu" else prepared.to(device)

    def _infer(self, data: BaseBatch, with_heads: bool = True) -> inference.Outputs:
        return inference.infer(
            self._examples(data),
            lambda examples: self._prepare(examples, data.device),
            self._networks(),
            self.heads if with_heads else _NO_HEADS,
        )

    def _objective(self, data: BaseBatch) -> Objective:
        examples = self._examples(data)
        prepared = self._prepare(examples, data.device)
        return Objective.of(prepared, self._heads(), examples)
