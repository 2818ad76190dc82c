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
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...model import BaseModel
from ...schema.errors import UsageError, did_you_mean
from ..extras import optional
from .spark_worker import Job, Scorer, reader_of


def score_dataframe(
    model: BaseModel,
    frame: Any,
    column: str = "value",
    *,
    keep: str | Sequence[str] = (),
    prefix: str = "",
    **options: Any,
) -> Any:
    """A Spark DataFrame with predictions added, from its binary `column` of records.

    `keep` names fields of the records to add as columns, and `prefix` goes before the
    name of every new column. The options are those of `load` that concern reading:
    `format`, `on_error`, `limits`, `writer_schema` and `allow_unknown_fields`.
    """
    arrow = optional("pyarrow", "scoring with Spark")
    types = optional("pyspark.sql.types", "scoring with Spark", "'pyspark[sql]'")
    conversions = importlib.import_module("pyspark.sql.pandas.types")
    _require_portable(model)
    position = _position(frame, column, types)
    kept = [keep] if isinstance(keep, str) else list(keep)
    plain = _plain_options(model, options)
    added = Scorer(arrow, model, kept, plain).schema
    names = [*frame.columns, *(prefix + name for name in added.names)]
    _refuse_clashes(names, len(frame.columns))

    # mapInArrow looks columns up by name, which fails for dots and for repeated names.
    inputs = frame.toDF(*(f"c{index}" for index in range(len(frame.columns))))
    schema = types.StructType(list(inputs.schema))
    for each in added:
        # Without the flag, Spark 4.0 moves a local time into the session's zone.
        type_ = conversions.from_arrow_type(each.type, prefer_timestamp_ntz=True)
        schema.add(f"c{len(schema)}", type_)
    checkpoint = _checkpoint(model)
    job = Job(
        package=_folder(model).name,
        checkpoint=checkpoint,
        digest=hashlib.sha256(checkpoint).hexdigest(),
        column=column,
        position=position,
        keep=kept,
        options=plain,
    )
    task = _task(_sources(model), job._asdict())
    return inputs.mapInArrow(task, schema).toDF(*names)


def _require_portable(model: BaseModel) -> None:
    if not isinstance(model, BaseModel):
        given = type(model).__name__
        raise TypeError(f"expected a model such as Model.load(path), got {given}")
    if grouping := model.schema.grouping:
        raise UsageError(
            f"this package groups records by '{grouping.key}', and a Spark task sees "
            "only some of a group's; partition the files by key and run `predict` on "
            "each part"
        )
    package = model.batch_class.__module__.rpartition(".")[0]
    is_custom = any(not isinstance(e, str) for e in model.custom_encoders.values())
    if is_custom or type(model).__module__ != f"{package}.model":
        raise UsageError(
            "Spark's workers get only the generated package and the weights, so they "
            "cannot run a subclass of Model or encoders of your own"
        )


def _position(frame: Any, column: str, types: Any) -> int:
    names: list[str] = frame.columns
    if names.count(column) != 1:
        hint = "" if column in names else did_you_mean(column, names)
        raise UsageError(f"the DataFrame needs one column called '{column}'{hint}")
    position = names.index(column)
    if not isinstance(found := frame.schema[position].dataType, types.BinaryType):
        raise UsageError(f"'{column}' must be binary, not {found.simpleString()}")
    return position


def _plain_options(model: BaseModel, options: Mapping[str, Any]) -> dict[str, Any]:
    """Checked here, and with no object of this package, which workers cannot find."""
    names = ["format", "on_error", "limits", "writer_schema", "allow_unknown_fields"]
    for name in options.keys() - names:
        raise UsageError(f"unknown option '{name}'{did_you_mean(name, names)}")
    checked, _ = reader_of(model).options(options)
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
    own = [*sorted(package.glob("*.py")), *sorted(package.glob("*.json"))]
    for path in (*own, reader_of(model).schema_file):
        sources[f"{package.name}/{path.name}"] = path.read_bytes()
    # The package's own copy of a file comes first, here as in an import.
    for folder in map(Path, importlib.import_module("...", __package__).__path__):
        for path in sorted(folder.rglob("*.py")):
            name = f"_runtime/{path.relative_to(folder).as_posix()}"
            sources.setdefault(name, path.read_bytes())
    return sources


def _task(
    sources: Mapping[str, bytes], job: Mapping[str, Any]
) -> Callable[[Iterator[Any]], Iterator[Any]]:
    parent = f"schemac_{hashlib.sha256(repr(sources).encode()).hexdigest()[:16]}"
    worker = f"{parent}._runtime.tools.connect.spark_worker"

    # Spark sends a nested function by value. It must use no name from this package.
    def score(batches: Iterator[Any]) -> Iterator[Any]:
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
        yield from importlib.import_module(worker).run(job, batches)

    return score
