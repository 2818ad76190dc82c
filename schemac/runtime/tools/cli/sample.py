"""`sample`: made-up records."""

import sys

from ...schema.errors import UsageError, counted, did_you_mean
from ..sample.sampler import sample_records
from . import output
from .console import say
from .context import Context

# Names that promise a format which `sample` does not write.
_NOT_SAMPLED = (
    *(".csv", ".tsv", ".parquet", ".txtpb", ".textproto", ".pbtxt", ".pb", ".avro"),
    *(".tfrecord", ".tfrecords", ".zst", ".zstd", ".bz2", ".xz", ".zip"),
    *(".yaml", ".yml", ".xml"),
)


def sample(context: Context) -> None:
    path, count = context.arguments.output, context.arguments.count
    table, readers = context.arguments.table, context.reader.readers
    if table not in readers:
        raise UsageError(
            f"this package has no --join called '{table}'{did_you_mean(table, readers)}"
        )
    reader = readers[table]
    if output.has_suffix(path, *{*_NOT_SAMPLED} - {reader.suffix}):
        suffixes = " or ".join(dict.fromkeys([reader.suffix, ".jsonl"]))
        raise UsageError(f"{path}: sample writes {suffixes} files, and gzip")
    records = sample_records(context.model(), count, context.arguments.seed, table)
    to_terminal = path == "-" and sys.stdout.isatty()
    as_json = to_terminal or output.has_suffix(path, ".jsonl", ".ndjson", ".json")
    with output.open_output(path) as stream:
        reader.write(records, stream, as_json)
    if path != "-":
        say(f"Wrote {counted(count, 'record')} to {path}.")
