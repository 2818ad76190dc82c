"""What every command has at hand: the package, the arguments, and ways to use them."""

import os
import re
import shlex
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ...data.batch import BaseBatch
from ...data.cutoffs import clocks_of
from ...formats.files import STANDARD_INPUT
from ...formats.finding import find_files
from ...formats.kafka import OWN
from ...formats.options import Limits
from ...formats.reader import Reader
from ...formats.text import DAMAGE, NOT_TEXT, decode_text
from ...model import BaseModel
from ...schema.errors import DataError, UsageError
from ...schema.tables import Type
from ...storage import is_url
from ..connect import remote
from ..train.distributed import own_device

_BATCH = 4096
_ABOUT_EXAMPLES = (
    *("where", "key", "cutoff", "forecast", "horizon"),
    *("labels", "label", "inputs", "past_labels"),
)
# What a target can be, and the last words of names that speak for or against one.
_MEANINGS = ("flag", "enum", "number", "text")
_OUTCOMES = {"category", "class", "label", "outcome", "status", "target", "type"}
_IDENTIFIERS = {"id", "key", "name", "token", "uri", "url", "uuid"}


@dataclass(frozen=True)
class Context:
    reader: Reader[Any]
    model: Any
    compile_command: str
    arguments: Namespace

    def trained_model(self) -> BaseModel:
        model: BaseModel = self.model.load(self.arguments.model)
        return model.to(self.device())

    def load(self, sources: Sequence[str], model: BaseModel) -> BaseBatch:
        data: BaseBatch = self.reader.load(sources, **self.read_options(model))
        return data.to(self.device())

    def stream(self, model: BaseModel, data: Sequence[str] = ()) -> Iterator[BaseBatch]:
        """By default the command's DATA, in order."""
        options = self.read_options(model)
        return self.reader.stream(data or self.arguments.data, _BATCH, **options)

    def read_options(self, model: BaseModel) -> dict[str, Any]:
        arguments = self.arguments
        given = {
            n: v for n in _ABOUT_EXAMPLES if (v := getattr(arguments, n)) is not None
        }
        given = self.as_in_training(model.training_state.table, given)
        if self.weight_column():
            given["weight"] = arguments.weight
        given |= {"format": arguments.format, "on_error": arguments.on_error}
        return given | self.join_options() | self.decoding_options()

    def join_options(self) -> dict[str, Any]:
        joins, formats = dict[str, list[str]](), dict(self.arguments.join_formats)
        for name, source in self.arguments.joins:
            joins.setdefault(name, []).extend(filter(None, [source]))
        return {"joins": joins, "join_formats": formats} if joins or formats else {}

    def weight_column(self) -> bool:
        """Whether `--weight` names a column of the label table, and no field."""
        weight = getattr(self.arguments, "weight", None)
        if weight in (None, "none") or not self.arguments.labels:
            return False
        try:
            self.reader.schema.find(weight)
        except UsageError:
            return True
        return False

    def decoding_options(self) -> dict[str, Any]:
        arguments, folder = self.arguments, self.arguments.writer_schemas
        return {
            "limits": Limits(**dict(arguments.limit)),
            "writer_schema": (
                folder if folder in (None, OWN) else _schemas_in(Path(folder))
            ),
            "allow_unknown_fields": arguments.allow_unknown_fields,
        }

    def as_in_training(
        self, before: dict[str, Any], given: dict[str, Any]
    ) -> dict[str, Any]:
        """Labels are read or made as they were then, unless flags say otherwise."""
        needs_labels = self.arguments.command in ("train", "evaluate")
        # These two decide what the model reads, with labels or without.
        own_time = getattr(self.reader.schema, "time", None)
        if own_time and before.get("cutoff") == own_time:
            given = {"cutoff": own_time} | given
        if "where" in before:
            given = {"where": before["where"]} | given
        if not given.keys() & {"labels", "past_labels"}:
            return before | given if "forecast" in before and needs_labels else given
        if "forecast" in before:
            before = {}
        if "past_labels" in given and before.get("cutoff"):
            given["past_labels"] = given["past_labels"], before["cutoff"]
        if "labels" not in given:
            before = {n: v for n, v in before.items() if n not in ("cutoff", "inputs")}
        is_unused = not (needs_labels or "horizon" in before)
        return before | ({"label": []} if is_unused else {}) | given

    @property
    def inputs(self) -> list[str | None]:
        """All that the command reads, besides a model."""
        arguments = self.arguments
        tables = [arguments.labels, arguments.past_labels]
        return [*arguments.data, *tables, *(source for _, source in arguments.joins)]

    def device(self) -> torch.device:
        name = self.arguments.device
        if name == "auto":
            name = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            device = own_device(torch.device(name))
            torch.zeros(1, device=device).cpu()
        except (RuntimeError, AssertionError, ImportError) as error:
            reason = str(error).partition("\n")[0][:200]
            raise UsageError(f"cannot use the device '{name}': {reason}") from None
        return device

    def check_checkpoint(self, inputs: Sequence[str | None]) -> None:
        if self.arguments.output == "-":
            raise UsageError("a checkpoint needs a file: -o model.safetensors")
        self.check_output(inputs)

    def check_output(self, inputs: Sequence[str | None]) -> None:
        """Find out now, rather than after the work, that the output will not do."""
        if self.arguments.output == "-":
            return
        output = self.arguments.output
        files = [file for each in inputs if each for file in find_files(each)]
        if is_url(output):
            if output in files:
                raise UsageError(
                    f"{output}: the output would replace one of the inputs"
                )
            remote.check_writable(output)
            return
        path = Path(output)
        if path.is_dir():
            raise UsageError(f"{path}: this is a folder; name a file")
        files = [f for f in files if f != STANDARD_INPUT and not is_url(f)]
        if path.is_file() and any(path.samefile(file) for file in files):
            raise UsageError(f"{path}: the output would replace one of the inputs")
        folder = next(each for each in path.absolute().parents if each.exists())
        if not path.exists() and not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise UsageError(f"{path}: cannot write in {folder}")

    def require_target(self, model: BaseModel) -> None:
        if len(model.heads) or self.arguments.labels or self.arguments.forecast:
            return
        schema = self.reader.schema
        item = schema.item.field.child if schema.item else None
        names = _likely_targets(item or schema.root)
        likely = f" Likely targets: {', '.join(names)}." if names else ""
        target = shlex.quote(names[0]) if names else "FIELD"
        folder = shlex.quote(os.path.relpath(self.reader.schema_file.parents[1]))
        raise UsageError(
            f"this package has no target.{likely} To set one, compile it again, with "
            f"the schema's own path and any -I:\n"
            f"  {self.compile_command} -o {folder} --target {target}\n"
            "Or take the labels from a table: --labels FILE --key FIELD --label COLUMN"
            + "\nOr make them: --forecast 'NAME=count(FIELD)==0' --horizon 28d"
            * bool(clocks_of(schema))
            + "\nOr learn without labels: pretrain, then anomalies or neighbours"
        )


def is_pipe(path: str) -> bool:
    """Or anything else that can be read, or written, only once."""
    return path == STANDARD_INPUT or (
        os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    )


def _likely_targets(type_: Type) -> list[str]:
    """By their names, then flags and enums, then the last, as labels are added last."""
    ranked = []
    for each in type_.fields:
        if each.scalar and each.scalar.meaning in _MEANINGS and not each.repeated:
            word = re.split(r"_|(?<=[a-z])(?=[A-Z])", each.label)[-1].lower()
            by_name = (word in _IDENTIFIERS) - (word in _OUTCOMES)
            by_type = _MEANINGS.index(each.scalar.meaning)
            ranked.append((by_name, by_type, -each.index, each.label))
    return [label for *_, label in sorted(ranked)[:8]]


def _schemas_in(folder: Path) -> Callable[[int | str], str | None]:
    if not folder.is_dir():
        raise UsageError(f"{folder}: no such folder")

    def find(identifier: int | str) -> str | None:
        files = [
            each for each in sorted(folder.iterdir()) if each.stem == str(identifier)
        ]
        return _text_of(files[0]) if files else None

    return find


def _text_of(file: Path) -> str:
    if DAMAGE in (text := decode_text(file.read_bytes())):
        raise DataError(NOT_TEXT, str(file))
    return text
