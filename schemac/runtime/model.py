"""What every generated model can do. `fit` and those after it need schemac's tools."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from . import checkpoint
from .blend.features import Fields
from .blend.parts import Blend
from .data.batch import CPU, BaseBatch, Examples
from .data.columns import Array, batches, join
from .data.records import json_value
from .imports import has_tools, need
from .leaves.base import Calibrated, on
from .nn import inference
from .nn.heads import TASKS, Columns, Head
from .nn.network import assemble, is_trained, twin
from .nn.preparing import Masked, Prepared, Remarks, announce, calibrate
from .nn.state import TrainingState
from .schema.config import Config
from .schema.errors import UsageError, warn
from .storage import FilePath

Encoders = Mapping[str, nn.Module | str] | None
# A batch, or a stream or Dataset of them.
Data = Iterable[BaseBatch]
_UNTRAINED = "the network is untrained, so its outputs are random; pretrain or fit it"


class BaseModel(Calibrated):
    def __init__(
        self,
        config: Config,
        batch: type[BaseBatch],
        network: nn.Module,
        heads: Sequence[Head],
        encoders: Encoders = None,
    ) -> None:
        super().__init__()
        self.config, self.batch_class, self.schema = config, batch, batch.schema
        # `fit` adds twins of the network on small data. Their embeddings are averaged.
        self.network, self.twins = network, nn.ModuleList()
        self.heads: Any = nn.ModuleList(heads)
        # The decoders are what `pretrain` leaves for `anomalies`, as stored.
        self.blend, self.decoders = Blend(), dict[str, Tensor]()
        self.custom_encoders = dict(encoders or {})
        # For people to look at later: the last `fit`'s losses, and its data's profile.
        self.provenance: dict[str, Any] = {"epochs": [], "profile": {}}
        assemble(network, self.schema, config, self.custom_encoders)
        self.set_state(TrainingState())
        for head in heads:
            head.bind(self.schema)

    def __repr__(self) -> str:
        tool = has_tools() and need("tools.display.outlines")
        return tool.of_model(self) if tool else repr(self.network)

    def forward(self, data: BaseBatch) -> dict[str, Tensor]:
        """Logits or values by target name; with no target, the "embedding"."""
        outputs = inference.through(self.heads, self.embed(data))
        if not self.blend.plan["outputs"]:
            return outputs
        return self.blended(outputs, self.masked(data.examples))

    def embed(self, data: BaseBatch) -> Tensor:
        """One vector for each example: (examples, dim)."""
        # No error, as a training loop of your own starts here.
        if not ((self.training and self.heads) or is_trained(self.network)):
            warn(_UNTRAINED)
        return self.featurise(self.examples_of(data), data.device).embed(self.networks)

    def loss(self, data: BaseBatch) -> Tensor:
        """The sum of the targets' mean losses, for a training loop of your own."""
        outputs = self(data)
        total: Tensor = next(iter(outputs.values()))[:0].sum()
        for head in self.heads:
            records, labels = head.learnable(data.examples)
            output = outputs[head.name][on(head.bias.device, records)]
            losses = head.losses(output, torch.from_numpy(labels))
            total = total + losses.sum() / max(len(labels), 1)
        return total

    def calibrate(
        self, data: Data, *, only_new: bool = False, use: Sequence[str] = ()
    ) -> Self:
        """Learn number scales, vocabularies and class lists from a batch or a Dataset.

        This may replace parameters, so it comes before making an optimiser. `only_new`
        leaves alone what a checkpoint brought, and takes what the schema gained since.
        """
        if has_tools() and not isinstance(data, BaseBatch):
            data = need("tools.train.survey").in_memory(self, data)[0]
        if not len(examples := self.examples_of(data)):
            raise UsageError("there are no examples to calibrate on")
        if only_new:
            need("tools.migrate.additions", "only_new").calibrate_new(self, examples)
        else:
            self.calibrate_heads(examples)
            if has_tools():
                need("tools.train.screening").calibrate(self, examples, use)
            else:
                announce(self.calibrate_encoders(examples), self.schema)
        tool = has_tools() and need("tools.explain.histograms")
        self.provenance["profile"] = tool.profile(self, examples) if tool else {}
        return self

    def predict(self, data: BaseBatch) -> list[dict[str, Any]]:
        """One row for each example: each target's value and class probabilities."""
        predicted, columns = self.predicted(data, self.heads), {}
        sources = inference.identifiers(data.examples, self.training_state.latest_key)
        for name, source in sources.items():
            values = inference.values_of(source, data.examples)
            columns[f"_{name}" if name in predicted else name] = json_value(values)
        columns |= predicted
        rows = zip(*columns.values(), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def save(self, path: FilePath) -> None:
        """Write the config, calibration and weights to one safetensors file."""
        checkpoint.save(path, self)

    @classmethod
    def load(
        cls, path: FilePath, encoders: Encoders = None, *, migrate: bool = False
    ) -> Self:
        """Read a checkpoint. The model is on the CPU, in evaluation mode.

        `encoders` are as when it was made. It may be from an earlier schema, if it
        predicts the same on that schema's records. With `migrate`, it need not.
        """
        constructor: Any = cls
        custom = [encoders] if encoders else []
        model: Self = checkpoint.load(path, lambda c: constructor(c, *custom), migrate)
        return model.eval()

    def fit(self, data: Data, valid: Data | None = None, **options: Any) -> Any:
        """Train, keep the weights that validated best, and return each epoch's losses.

        Without `valid`, a tenth of `data` is held out. The options include `epochs`,
        `batch_size`, `learning_rate`, `weight`, `threshold` and `callbacks`.
        """
        return need("tools.train.fitting", "fit").fit(self, data, valid, **options)

    def pretrain(self, data: Data, **options: Any) -> Any:
        """Learn from the records alone, for `embed`, the next two, or a later `fit`."""
        return need("tools.pretrain.fitting", "pretrain").fit(self, data, **options)

    def anomalies(self, data: BaseBatch) -> Any:
        """One row for each example: its "anomaly_score", and the "reasons" for it."""
        return need("tools.pretrain.anomalies", "anomalies").of_model(self, data)

    def neighbours(self, data: BaseBatch, among: Any = None, k: int = 10) -> Any:
        """One row for each example, with the `k` nearest in `among`, or in `data`."""
        tool = need("tools.pretrain.neighbours", "neighbours")
        return tool.of_model(self, data, among, k)

    def predict_frame(self, data: Data, keep: Sequence[str] = ()) -> Any:
        return need("tools.connect.frames", "predict_frame").of_model(self, data, keep)

    def drift(self, data: BaseBatch) -> Any:
        return need("tools.explain.drift", "drift").of_model(self, data)

    def evaluate(self, data: Data) -> Any:
        """Each target's scores and its "baseline", for a batch or a stream of them."""
        return need("tools.evaluate.scores", "evaluate").evaluate(self, data)

    def importance(self, data: BaseBatch) -> Any:
        """For each target, how far predictions move when each field is shuffled."""
        return need("tools.explain.importance", "importance").of_model(self, data)

    def explain(self, data: BaseBatch, index: int) -> Any:
        """For each target, a small part of `data[index]` that keeps its prediction."""
        return need("tools.explain.explaining", "explain").of_model(self, data, index)

    def export(self, path: FilePath, *, max_depth: int | None = None) -> Any:
        """Write the model as a .onnx or .pt2 file, and describe it."""
        return need("tools.export.writing", "export").write(self, path, max_depth)

    def export_inputs(self, data: BaseBatch, *, max_depth: int | None = None) -> Any:
        """What the file that `export` writes takes for these examples, by name."""
        tool = need("tools.export.layout", "export_inputs")
        return tool.inputs(self, data, max_depth)

    # The steps of the methods above. The tools build on these too.

    @property
    def networks(self) -> list[nn.Module]:
        return [self.network, *self.twins]

    def overrides(self, *methods: str) -> bool:
        """Whether a subclass has its own, which the quick ways must not go around."""
        own = (getattr(getattr(self, each), "__func__", None) for each in methods)
        return [*own] != [getattr(BaseModel, each) for each in methods]

    def require_trained(self, heads: Any) -> None:
        """For these heads' predictions; with none, for embeddings."""
        if not (heads or is_trained(self.network)):
            raise UsageError(_UNTRAINED)
        if heads and (state := self.training_state).is_pretrained and not state.tasks:
            raise UsageError("this model is only pretrained; fit it, or train --init")

    def examples_of(self, data: object) -> Examples:
        if not isinstance(data, self.batch_class):
            got = type(data).__name__
            raise TypeError(f"expected a batch from this package, got {got}")
        return data.examples

    def masked(self, examples: Examples, network: nn.Module | None = None) -> Masked:
        state = self.training_state
        return Masked(examples, network or self.network, self.heads, state)

    def featurise(self, examples: Examples, device: torch.device = CPU) -> Prepared:
        if self.schema.joins:
            return Prepared(need("nn.sharing").masked(self, examples), device)
        return Prepared(self.masked(examples), device)

    def infer(self, data: BaseBatch, heads: Any) -> inference.Outputs:
        """For any number of examples, in bounded memory."""
        examples, parts = self.examples_of(data), []
        self.require_trained(heads)
        if self.overrides("forward", "embed"):
            return inference.by_own_methods(self, data, heads)
        for places in batches(np.arange(len(examples)), inference.PREPARED_AT_ONCE):
            some = examples if len(places) == len(examples) else examples.view(places)
            prepared = self.featurise(some, data.device)
            outputs = inference.infer(prepared, self.networks, heads)
            parts.append(self.blended(outputs, prepared.masked))
        return {name: join([each[name] for each in parts]) for name in parts[0]}

    def blended(self, outputs: dict[str, Any], masked: Masked) -> dict[str, Any]:
        if not outputs.keys() & self.blend.plan["outputs"]:
            return outputs
        return self.blend.forward(outputs, self.blend.parts(Fields(masked)))

    def predicted(self, data: BaseBatch, heads: Any) -> Columns:
        """The columns of these heads; with none, of the embedding."""
        outputs = self.infer(data, heads)
        parts = [head.predictions(head.estimates(outputs[head.name])) for head in heads]
        columns = {name: column for part in parts for name, column in part.items()}
        return columns or {"embedding": outputs["embedding"].tolist()}

    def calibrate_encoders(self, examples: Examples) -> Remarks:
        self.set_state(self.training_state.calibrated_on(examples))
        self.blend, self.decoders = Blend(), {}
        remarks = [calibrate(self.masked(examples, each)) for each in self.networks]
        return remarks[0]

    def calibrate_heads(self, examples: Examples, again: bool = True) -> None:
        """Those that have labels here; unless `again`, only if they had none before."""
        state, names = self.training_state, [head.name for head in self.heads]
        tasks = {h.name: task for h in self.heads if (task := h.task(examples))}
        if table := examples.table:
            added = [name for name in table.labels if name not in names]
            tasks |= {name: table.task_of(name) for name in added}
            state = replace(state, columns=state.columns + added, table=table.options)
        self.set_state(replace(state, tasks=state.tasks | tasks))
        for head in self.heads:
            if head.name in tasks and (again or head.name not in state.tasks):
                head.calibrate(examples)

    def set_state(self, state: TrainingState) -> None:
        self.adopt(np.frombuffer(json.dumps(asdict(state)).encode(), np.uint8))

    def adopt(self, stats: Array) -> None:
        """Take a stored TrainingState, and make the networks and heads it calls for."""
        self.stats, before = stats, getattr(self, "training_state", TrainingState())
        self.training_state = state = TrainingState(**json.loads(stats.tobytes()))
        del self.twins[state.members - 1 :]
        while len(self.networks) < state.members:
            made = twin(self.network, self.schema, self.config, self.custom_encoders)
            self.twins.append(made)
        if state.inputs or before.inputs:
            need("nn.extras", "this model").attach(self)
        places = {head.name: index for index, head in enumerate(self.heads)}
        settled = [h.name for h in self.heads if type(h).__name__ != "Inferred"]
        for name, task in state.tasks.items():
            if name not in settled:
                head = TASKS[task](self.config, name)
                head.field = name if name in places else None
                head.bind(self.schema)
                head.to(next(self.parameters())).train(self.training)
                self.heads.add_module(str(places.get(name, len(self.heads))), head)
        for head in self.heads:
            head.decision = state.decisions.get(head.name, {})
