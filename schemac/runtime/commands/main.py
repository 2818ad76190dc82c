"""Running the commands, and turning a user's mistakes into messages."""

import functools
import itertools
import json
import logging
import os
import shlex
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..batch import BaseBatch
from ..checkpoints import storing
from ..errors import LOG, DataWarning, UsageError, counted
from ..model import BaseModel
from ..reading.files import STANDARD_INPUT, find_files
from ..reading.options import Limits
from ..reading.reader import Reader
from ..reading.text import decode_text
from ..testing import sample_records
from . import migration, output
from .arguments import build_parser, config_of
from .rows import RowMaker

_PREDICT_BATCH = 4096
# Names that promise a format which `sample` does not write.
_NOT_SAMPLED = (
    *(".csv", ".tsv", ".parquet", ".txtpb", ".textproto", ".pbtxt", ".pb", ".avro"),
    *(".tfrecord", ".tfrecords", ".zst", ".zstd", ".bz2", ".xz", ".zip"),
)


def main(
    package: str | None,
    reader: Reader[Any],
    model: type[BaseModel],
    compile_command: str,
) -> int:
    root = reader.schema.root.name
    arguments = build_parser(f"python -m {package}", root, reader.formats).parse_args()
    commands = Commands(reader, model, compile_command, arguments)
    try:
        with _reporting():
            getattr(commands, arguments.command)()
    except BrokenPipeError:
        # The reader, such as `head`, has all it wants. This silences the last flush.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except UsageError as error:
        _say(f"error: {error}")
        return 2
    except OSError as error:
        place = getattr(arguments, "output", None) or error.filename
        _say(f"error: {place}: {str(error.strerror or error).lower()}")
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


@contextmanager
def _reporting() -> Iterator[None]:
    """Print the notes and warnings, each warning once."""
    handler, level = logging.StreamHandler(), LOG.level
    LOG.addHandler(handler)
    LOG.setLevel(logging.INFO)
    say_once = functools.cache(_say)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", DataWarning)
            warnings.showwarning = lambda message, *_: say_once(f"warning: {message}")
            yield
    finally:
        LOG.removeHandler(handler)
        LOG.setLevel(level)


@dataclass(frozen=True)
class Commands:
    reader: Reader[Any]
    model: Any
    compile_command: str
    arguments: Namespace

    def sample(self) -> None:
        path, count = self.arguments.output, self.arguments.count
        if output.has_suffix(path, *{*_NOT_SAMPLED} - {self.reader.suffix}):
            raise UsageError(
                f"{path}: sample writes {self.reader.suffix} or .jsonl files, and gzip"
            )
        records = sample_records(self.model(), count, self.arguments.seed)
        to_terminal = path == "-" and sys.stdout.isatty()
        as_json = to_terminal or output.has_suffix(path, ".jsonl", ".ndjson", ".json")
        with output.open_output(path) as stream:
            self.reader.write(records, stream, as_json)
        if path != "-":
            _say(f"Wrote {counted(count, 'record')} to {path}.")

    def train(self) -> None:
        arguments = self.arguments
        torch.manual_seed(arguments.seed)
        config, start = config_of(arguments), arguments.init
        model: BaseModel = self.model.load(start) if start else self.model(config)
        self._require_target(model)
        inputs = [*arguments.data, *(arguments.valid or []), start, arguments.labels]
        self._check_checkpoint(inputs)
        data = self._load(arguments.data, model)
        history = model.to(self._device()).fit(
            data,
            self._load(arguments.valid, model) if arguments.valid else None,
            epochs=arguments.epochs,
            batch_size=arguments.batch_size,
            learning_rate=arguments.learning_rate,
            seed=arguments.seed,
            split_by_time=arguments.split_by_time,
            progress=not arguments.quiet,
        )
        model.save(arguments.output)
        kept = next(number for number, epoch in enumerate(history, 1) if epoch.kept)
        loss = history[kept - 1].valid_loss
        _say(
            f"Trained on {counted(len(data), 'example')}; kept epoch {kept} of "
            f"{len(history)}{'' if loss is None else f', validation loss {loss:.4f}'}. "
            f"Wrote {arguments.output}."
        )

    def evaluate(self) -> None:
        model = self._trained_model()
        self._require_target(model)
        report = model.evaluate(self._load(self.arguments.data, model))
        print(json.dumps(report) if self.arguments.json else output.score_table(report))

    def predict(self) -> None:
        arguments, model = self.arguments, self._trained_model()
        maker = RowMaker(model, arguments.keep)
        self._check_output([*arguments.data, arguments.model, arguments.labels])
        options = self._read_options(model)
        batches = self.reader.stream(arguments.data, _PREDICT_BATCH, **options)
        first = list(itertools.islice(batches, 1))
        rows = maker.rows(itertools.chain(first, batches))
        with output.open_output(arguments.output) as stream:
            if output.has_suffix(arguments.output, ".csv"):
                with_errors = arguments.on_error == "skip"
                output.write_csv(
                    rows, maker.headings(next(iter(first), None), with_errors), stream
                )
            else:
                output.write_json_lines(rows, stream)

    def migrate(self) -> None:
        source, path = self.arguments.model, self.arguments.output
        model, found = storing.load(source, self.model, migrate=True)
        self._check_checkpoint([source])
        model.save(path)
        print(migration.report(found))
        _say(f"Wrote {path}.{migration.advice(found, path)}")

    def _trained_model(self) -> BaseModel:
        model: BaseModel = self.model.load(self.arguments.model)
        return model.to(self._device())

    def _load(self, sources: Sequence[str], model: BaseModel) -> BaseBatch:
        data: BaseBatch = self.reader.load(sources, **self._read_options(model))
        return data.to(self._device())

    def _read_options(self, model: BaseModel) -> dict[str, Any]:
        arguments = self.arguments
        folder = arguments.writer_schemas
        names = ("where", "labels", "key", "label", "cutoff")
        given = {n: v for n in names if (v := getattr(arguments, n)) is not None}
        if "labels" in given:
            # A table is read as it was in training, unless the flags say otherwise.
            unlabelled: dict[str, Any] = (
                {"label": []} if arguments.command == "predict" else {}
            )
            given = model._settled.table | unlabelled | given
        return given | {
            "format": arguments.format,
            "on_error": arguments.on_error,
            "limits": Limits(**dict(arguments.limit)),
            "writer_schema": _schemas_in(Path(folder)) if folder else None,
            "allow_unknown_fields": arguments.allow_unknown_fields,
        }

    def _device(self) -> torch.device:
        name = self.arguments.device
        if name == "auto":
            name = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            torch.zeros(1, device=name).cpu()
        except (RuntimeError, AssertionError, ImportError) as error:
            reason = str(error).partition("\n")[0][:200]
            raise UsageError(f"cannot use the device '{name}': {reason}") from None
        return torch.device(name)

    def _check_checkpoint(self, inputs: Sequence[str | None]) -> None:
        if self.arguments.output == "-":
            raise UsageError("a checkpoint needs a file: -o model.safetensors")
        self._check_output(inputs)

    def _check_output(self, inputs: Sequence[str | None]) -> None:
        """Find out now, rather than after the work, that the output will not do."""
        if self.arguments.output == "-":
            return
        path = Path(self.arguments.output)
        if path.is_dir():
            raise UsageError(f"{path}: this is a folder; name a file")
        files = [file for each in inputs if each for file in find_files(each)]
        files = [file for file in files if file != STANDARD_INPUT]
        if path.is_file() and any(path.samefile(file) for file in files):
            raise UsageError(f"{path}: the output would replace one of the inputs")
        folder = next(each for each in path.absolute().parents if each.exists())
        if not path.exists() and not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise UsageError(f"{path}: cannot write in {folder}")

    def _require_target(self, model: BaseModel) -> None:
        if len(model.heads) or self.arguments.labels:
            return
        schema = self.reader.schema
        item = schema.item.field.child if schema.item else None
        # Flags and enums first, and of those the last, as labels tend to be added last.
        ranks = {"flag": 0, "enum": 1, "number": 2, "text": 3}
        fields = [
            (ranks[each.scalar.meaning], -each.index, each.label)
            for each in (item or schema.root).fields
            if each.scalar and each.scalar.meaning in ranks and not each.repeated
        ]
        names = [label for *_, label in sorted(fields)[:8]]
        likely = f" Likely targets: {', '.join(names)}." if names else ""
        target = shlex.quote(names[0]) if names else "FIELD"
        folder = shlex.quote(os.path.relpath(self.reader.schema_file.parents[1]))
        raise UsageError(
            f"this package has no target.{likely} To set one, compile it again, with "
            f"the schema's own path and any -I:\n"
            f"  {self.compile_command} -o {folder} --target {target}\n"
            "Or take the labels from a table: --labels FILE --key FIELD --label COLUMN"
        )


def _schemas_in(folder: Path) -> Callable[[int], str | None]:
    if not folder.is_dir():
        raise UsageError(f"{folder}: no such folder")

    def find(identifier: int) -> str | None:
        files = sorted(folder.glob(f"{identifier}.*"))
        return decode_text(files[0].read_bytes()) if files else None

    return find


def _say(message: str) -> None:
    print(message, file=sys.stderr)
