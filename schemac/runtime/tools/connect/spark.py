"""Scoring a Spark DataFrame: the driver's part. `spark_worker.py` has the rest.

The package and the checkpoint travel inside the function that Spark is given, which it
broadcasts. A worker imports its copy under a name made from the content, so it needs
nothing on disk beforehand, and never mistakes another version for this one.
"""

import hashlib
import importlib
import os
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...model import BaseModel
from ...schema.errors import UsageError, did_you_mean
from ..extras import optional
from .spark_related import in_buckets
from .spark_worker import Job, Scorer, reader_of


def score_dataframe(
    model: BaseModel,
    frame: Any,
    column: str = "value",
    *,
    keep: str | Sequence[str] = (),
    prefix: str = "",
    joins: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """A Spark DataFrame with predictions added, from its binary `column` of records.

    `keep` names fields of the records to add as columns, and `prefix` goes before the
    name of every new column. `joins` has a frame for each `--join`. The options are
    those of `load` that concern reading: `format`, `join_formats`, `on_error`,
    `limits`, `writer_schema` and `allow_unknown_fields`; and `cutoff`.

    With `--group-by`, the result has one row for each group instead. With groups or
    joins, a frame that lacks `column` is itself the records.
    """
    arrow = optional("pyarrow", "scoring with Spark")
    types = optional("pyspark.sql.types", "scoring with Spark", "'pyspark[sql]'")
    conversions = importlib.import_module("pyspark.sql.pandas.types")
    _require_portable(model)
    plain = _plain_options(model, options, joins)
    frames = _frames(model.schema, frame, joins or {})
    is_related = bool(model.schema.grouping or model.schema.joins)
    tables = {
        n: (e.columns, _position(e, column, types, is_related))
        for n, e in frames.items()
    }
    kept = [keep] if isinstance(keep, str) else list(keep)
    old = [] if model.schema.grouping else frame.columns
    added = Scorer(arrow, model, kept, plain, old).schema
    names = [*old, *(prefix + name for name in added.names)]
    _refuse_clashes(names, len(old))

    # mapInArrow looks columns up by name, which fails for dots and for repeated names.
    inputs = frame.toDF(*(f"c{index}" for index in range(len(frame.columns))))
    schema = types.StructType(list(inputs.schema)[: len(old)])
    for each in added:
        # Without the flag, Spark 4.0 moves a local time into the session's zone.
        type_ = conversions.from_arrow_type(each.type, prefer_timestamp_ntz=True)
        schema.add(f"c{len(schema)}", type_)
    checkpoint, sources = _checkpoint(model), _sources(model)
    job = Job(
        package=_folder(model).name,
        checkpoint=checkpoint,
        digest=hashlib.sha256(checkpoint).hexdigest(),
        tables=tables,
        keep=kept,
        options=plain,
    )._asdict()
    if not is_related:
        return inputs.mapInArrow(_task(sources, "run", job), schema).toDF(*names)
    light = job | {"checkpoint": b""}
    rows, count = in_buckets(
        frames, model.schema, lambda name: _task(sources, "add_keys", light, name)
    )
    task = _task(sources, "run_bucket", job, count)
    return rows.groupBy("bucket").applyInArrow(task, schema).toDF(*names)


def _frames(schema: Any, frame: Any, joins: Mapping[str, Any]) -> dict[str, Any]:
    """By the name of its join, parents first; that of the records is ""."""
    for name in (each.name for each in schema.joins if each.name not in joins):
        raise UsageError(
            f"the table '{name}' is missing: give joins={{'{name}': FRAME}}"
        )
    frames = {"": frame} | {each.name: joins[each.name] for each in schema.joins}
    if (schema.grouping or schema.joins) and any(
        e.isStreaming for e in frames.values()
    ):
        raise UsageError(
            "a stream's groups and joins are never whole; use foreachBatch"
        )
    return frames


def _require_portable(model: BaseModel) -> None:
    if not isinstance(model, BaseModel):
        given = type(model).__name__
        raise TypeError(f"expected a model such as Model.load(path), got {given}")
    if any("forecast" not in each for each in model.training_state.inputs.values()):
        raise UsageError(
            "the model reads a label table's columns or earlier labels, which Spark's "
            "workers lack; join such a table with --join, or run `predict`"
        )
    package = model.batch_class.__module__.rpartition(".")[0]
    is_custom = any(not isinstance(e, str) for e in model.custom_encoders.values())
    if is_custom or type(model).__module__ != f"{package}.model":
        raise UsageError(
            "Spark's workers get only the generated package and the weights, so they "
            "cannot run a subclass of Model or encoders of your own"
        )


def _position(frame: Any, column: str, types: Any, may_lack: bool) -> int | None:
    names: list[str] = frame.columns
    kinds = [each.dataType for each in frame.schema if each.name == column]
    if may_lack and types.BinaryType() not in kinds:
        return None
    if names.count(column) != 1:
        hint = "" if column in names else did_you_mean(column, names)
        raise UsageError(f"the DataFrame needs one column called '{column}'{hint}")
    position = names.index(column)
    if not isinstance(found := frame.schema[position].dataType, types.BinaryType):
        raise UsageError(f"'{column}' must be binary, not {found.simpleString()}")
    return position


def _plain_options(
    model: BaseModel, options: Mapping[str, Any], joins: Any
) -> dict[str, Any]:
    """Checked here, and with no object of this package, which workers cannot find."""
    names = ["format", "on_error", "limits", "writer_schema", "allow_unknown_fields"]
    names += ["cutoff", "join_formats"]
    for name in options.keys() - names:
        raise UsageError(f"unknown option '{name}'{did_you_mean(name, names)}")
    checked, shaper = reader_of(model).options({**options, "joins": joins})
    if shaper and shaper.cutoff is not None:
        # So that "now" is one moment for all the workers.
        options = {**options, "cutoff": shaper.cutoff}
    elif model.training_state.has_cutoffs:
        raise UsageError(
            "the model was trained with cutoffs; give cutoff='now', or a time"
        )
    if hasattr(checked.writer_schema, "get_schema"):
        raise UsageError(
            "a registry client cannot be sent to Spark's workers; give writer_schema "
            "as a mapping from id to schema, or as a function that makes its own client"
        )
    return {**options, "limits": asdict(checked.limits)}


def _refuse_clashes(names: Sequence[str], first_new: int) -> None:
    # Spark ignores case by default.
    folded = [name.lower() for name in names]
    for index in range(first_new, len(names)):
        if folded[index] in folded[:first_new]:
            raise UsageError(
                f"the DataFrame already has a column '{names[index]}'; rename it, or "
                "set the new columns apart with prefix='predicted_'"
            )


def _checkpoint(model: BaseModel) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.safetensors"))
        return path.read_bytes()


def _folder(model: BaseModel) -> Path:
    return Path(reader_of(model).schema_file).parent


def _sources(model: BaseModel) -> dict[str, bytes]:
    """The package, its core and these tools, by their paths under a common parent."""
    package, sources = _folder(model), {"__init__.py": b""}
    for path in sorted(
        p for e in ("py", "json", "avsc") for p in package.glob(f"*.{e}")
    ):
        sources[f"{package.name}/{path.name}"] = path.read_bytes()
    # The package's own copy of a file comes first, here as in an import.
    for folder in map(Path, importlib.import_module("...", __package__).__path__):
        for path in sorted(folder.rglob("*.py")):
            name = f"_runtime/{path.relative_to(folder).as_posix()}"
            sources.setdefault(name, path.read_bytes())
    return sources


def _task(
    sources: Mapping[str, bytes], function: str, *arguments: object
) -> Callable[[Any], Any]:
    """Calls one of the worker's functions. What Spark gives is its last argument."""
    parent = f"schemac_{hashlib.sha256(repr(sources).encode()).hexdigest()[:16]}"
    worker = f"{parent}._runtime.tools.connect.spark_worker"

    # Spark sends a nested function by value. It must use no name from this package.
    def call(given: Any) -> Any:
        if worker not in sys.modules:
            # Real files, as the runtime reads some. Spark removes this folder.
            root = importlib.import_module("pyspark").SparkFiles.getRootDirectory()
            os.makedirs(root, exist_ok=True)
            folder = tempfile.mkdtemp(dir=os.path.abspath(root))
            for name, content in sources.items():
                path = Path(folder, parent, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            sys.path.append(folder)
        return getattr(importlib.import_module(worker), function)(*arguments, given)

    # Spark would take the annotations for a choice among its ways to call it.
    return lambda given: call(given)
