"""The commands' flags, and their help."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import fields

from ...formats.options import Limits
from ...schema.config import POOLINGS, Config
from ...schema.errors import did_you_mean


def build_parser(
    program: str, root: str, formats: Sequence[str]
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        program,
        description=f"Train and use a model of {root} records.".replace("%", ""),
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, needs: str, summary: str) -> argparse.ArgumentParser:
        usage = " ".join(filter(None, ["%(prog)s", needs, "[options]"]))
        return commands.add_parser(name, usage=usage, help=summary, description=summary)

    sample = command("sample", "", "write random records with something to learn")
    sample.add_argument(
        "-n", "--count", type=_count, default=100, metavar="N", help="default: 100"
    )
    sample.add_argument(
        "--table", default="", metavar="NAME", help="rows of this --join"
    )
    _add_seed(sample, "another gives other records, with the same rule to learn")
    _add_output(sample, "a .jsonl name gives JSON Lines, a .gz name compresses")

    stats = command("stats", "DATA...", "show what the data holds at each field")
    _add_data(stats, formats)
    stats.add_argument(
        "-m", "--model", help="show which fields have drifted from its training data"
    )
    _add_json(stats)

    train = command("train", "DATA... -o MODEL", "fit a model and write its checkpoint")
    _add_data(train, formats)
    _add_checkpoint(train, required=False)
    _add_training(train, "10, or more on small data")
    train.add_argument(
        "--valid",
        action="append",
        metavar="DATA",
        help="records for early stopping; default: a tenth of the training data",
    )
    train.add_argument(
        "--valid-labels", metavar="FILE", help="a table of labels for validation alone"
    )
    train.add_argument(
        "--split-by-time",
        metavar="FIELD",
        help="hold out the examples that are latest by this field, or by 'cutoff'",
    )
    train.add_argument(
        "--no-blend",
        dest="blend",
        action="store_false",
        help="train the network alone, with no trees and no linear model",
    )
    train.add_argument(
        "--folds",
        type=positive,
        metavar="N",
        help="first cross-validate, keeping keys together and time in order; "
        "without -o, only that",
    )
    train.add_argument("--json", action="store_true", help="print the folds as JSON")
    _add_decisions(train)

    pretrain = command(
        "pretrain",
        "DATA... -o MODEL",
        "learn without labels, for anomalies, neighbours, embed and train --init",
    )
    _add_data(pretrain, formats, takes_inputs=False)
    _add_checkpoint(pretrain)
    _add_training(pretrain, "1, or more on small data")

    evaluate = command(
        "evaluate", "DATA... -m MODEL", "score a model on labelled examples"
    )
    _add_data(evaluate, formats)
    _add_model(evaluate)
    _add_json(evaluate)
    evaluate.add_argument(
        "--report",
        dest="output",
        metavar="FILE",
        help="also write an HTML page with plots, field importance and explanations",
    )

    predict = command(
        "predict", "DATA... -m MODEL", "write one row of predictions for each example"
    )
    _add_data(predict, formats)
    _add_model(predict)
    _add_rows(predict)

    explain = command(
        "explain",
        "DATA... -m MODEL",
        "show which fields matter, or why one record got its prediction",
    )
    _add_data(explain, formats)
    _add_model(explain)
    explain.add_argument(
        "--record",
        type=_count,
        action="append",
        metavar="N",
        help="prune this record, counted from 0, to a part that keeps its prediction",
    )
    _add_json(explain)

    embed = command("embed", "DATA... -m MODEL", "write one vector for each example")
    _add_data(embed, formats)
    _add_model(embed, "pretrain or train")
    _add_rows(embed)

    anomalies = command(
        "anomalies", "DATA... -m MODEL", "write how odd each example is, and why"
    )
    _add_data(anomalies, formats)
    _add_model(anomalies, "pretrain")
    _add_rows(anomalies)

    neighbours = command(
        "neighbours", "DATA... -m MODEL", "write the nearest examples to each"
    )
    _add_data(neighbours, formats)
    _add_model(neighbours, "pretrain or train")
    neighbours.add_argument(
        "--among",
        nargs="+",
        action="extend",
        metavar="DATA",
        help="where to look; default: the other examples of DATA",
    )
    neighbours.add_argument(
        "-k", type=positive, default=10, metavar="N", help="how many; default: 10"
    )
    _add_rows(neighbours)

    serve = command("serve", "-m MODEL", "answer requests over HTTP and gRPC")
    _add_model(serve, "train or pretrain")
    _add_serving(serve)

    export = command(
        "export",
        "-m MODEL -o FILE",
        "write the network as ONNX or a torch.export program",
    )
    _add_model(export)
    export.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="a .onnx or .pt2 name"
    )
    export.add_argument(
        "--max-depth",
        type=positive,
        metavar="N",
        help="for a recursive schema: the levels that the exported network takes",
    )

    migrate = command(
        "migrate",
        "-m MODEL -o MODEL",
        "fit a checkpoint to a schema that it no longer suits",
    )
    migrate.add_argument("-m", "--model", required=True, help="it is left as it is")
    _add_checkpoint(migrate)
    return parser


def _add_training(parser: argparse.ArgumentParser, epochs: str) -> None:
    parser.add_argument(
        "--init",
        metavar="MODEL",
        help="go on from this checkpoint, which may be from an earlier schema",
    )
    parser.add_argument(
        "--use",
        action="append",
        default=[],
        metavar="FIELD",
        help="read a field that would be left out, as it is known when predicting",
    )
    parser.add_argument(
        "--epochs",
        type=positive,
        metavar="N",
        help=f"at most; default: {epochs}",
    )
    parser.add_argument(
        "--batch-size",
        type=positive,
        metavar="N",
        help="default: 128, or less on small data",
    )
    parser.add_argument(
        "--learning-rate",
        type=float,
        metavar="RATE",
        help="at its peak; default: 0.005, or 0.001 to train what is pretrained",
    )
    _add_seed(parser, "for the first weights and the order")
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    _add_long_runs(parser)
    _add_network(parser)


def _add_decisions(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("weights and decisions").add_argument
    add(
        "--weight",
        metavar="FIELD",
        help="how much each example counts: a field, or a column of --labels",
    )
    add(
        "--class-weight",
        action="append",
        metavar="CLASS=WEIGHT",
        help="what it costs to miss a class, against 1 for the others; or 'balanced'",
    )
    add(
        "--threshold",
        metavar="GOAL",
        help="f1, precision=SHARE, recall=SHARE, cost=RATIO or a probability; "
        "default: 0.5, or f1 for a rare class",
    )
    add(
        "--interval",
        type=float,
        metavar="SHARE",
        help="also predict a range that holds this share of the numbers, such as 0.9",
    )


def _add_serving(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="default: 127.0.0.1, this machine alone")
    add("--port", type=_port, default=8000, help="for HTTP; default: 8000")
    add("--grpc-port", type=_port, metavar="PORT", help="default: the next one")
    add("--name", help="the model's name under /v2; default: the package's")
    add("--cutoff", metavar="TIME", help="for requests that give none, such as 'now'")
    add("--anomalies", metavar="MODEL", help="a checkpoint from pretrain, for those")
    add(
        "--background",
        nargs="+",
        metavar="DATA",
        help="usual records, which explanations compare with",
    )
    add("--warm-up", action="store_true", help="compile the kernels, and exit")
    _add_keep(parser)
    _add_device(parser)
    add = parser.add_argument_group("limits").add_argument
    for name, default, text in (
        ("body", 4, "megabytes in a request"),
        ("examples", 10_000, "examples in a request"),
        ("queue", 256, "requests that are in hand at once"),
    ):
        text = f"{text}; default: {default:,}"
        add(f"--max-{name}", type=positive, default=default, metavar="N", help=text)
    _add_reading(parser.add_argument_group("reading").add_argument)
    _add_joins(parser, "related tables of --background")


def _add_model(parser: argparse.ArgumentParser, source: str = "train") -> None:
    text = f"a checkpoint from {source}"
    parser.add_argument("-m", "--model", required=True, help=text)


def _add_checkpoint(parser: argparse.ArgumentParser, required: bool = True) -> None:
    text = "the checkpoint to write, such as model.safetensors"
    parser.add_argument("-o", "--output", required=required, metavar="MODEL", help=text)


def _add_seed(parser: argparse.ArgumentParser, note: str) -> None:
    text = f"{note}; default: 0"
    parser.add_argument("--seed", type=_count, default=0, metavar="N", help=text)


def _add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for programs")


def _add_rows(parser: argparse.ArgumentParser) -> None:
    _add_output(parser, "JSON Lines, or by its name CSV or Parquet; .gz compresses")
    _add_keep(parser)


def _add_keep(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="FIELD",
        help="copy a field, such as an id, into each row",
    )


def _add_long_runs(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("long runs").add_argument
    add(
        "--buffer",
        type=positive,
        default=64,
        metavar="MEGABYTES",
        help="data that would take four times this is streamed through it; default: 64",
    )
    add(
        "--resume",
        action="store_true",
        help="carry on from MODEL.resume, where the same command saved its state",
    )
    add(
        "--save-every",
        type=_count,
        default=30,
        metavar="SECONDS",
        help="how often the state is saved; default: 30",
    )


def _add_network(parser: argparse.ArgumentParser) -> None:
    add, config = parser.add_argument_group("the network").add_argument, Config()
    add("--dim", type=positive, metavar="N", help=f"its width; default: {config.dim}")
    add(
        "--depth",
        type=positive,
        metavar="N",
        help=f"layers in each type's encoder; default: {config.depth}",
    )
    add("--dropout", type=float, metavar="SHARE", help=f"default: {config.dropout:g}")
    add(
        "--pooling",
        action="append",
        default=[],
        metavar="[FIELD=]NAME,...",
        help=f"for all bags or one: {', '.join(POOLINGS)}; "
        f"default: {','.join(config.pooling)}",
    )
    add(
        "--members",
        type=positive,
        metavar="N",
        help="networks to average; default: up to 5, on small data",
    )
    add(
        "--pretrained",
        action="append",
        default=[],
        metavar="FIELD=MODEL",
        help="also read a text field with a sentence encoder: a hub name or a folder",
    )


def _add_output(parser: argparse.ArgumentParser, note: str) -> None:
    text = f"{note}; default: standard output"
    parser.add_argument("-o", "--output", default="-", metavar="FILE", help=text)


def _add_data(
    parser: argparse.ArgumentParser, formats: Sequence[str], takes_inputs: bool = True
) -> None:
    parser.add_argument(
        "data", nargs="+", metavar="DATA", help="files, folders or globs; - is stdin"
    )
    _add_device(parser)
    _add_examples(parser, takes_inputs)
    group = parser.add_argument_group("reading")
    group.add_argument("--format", choices=formats, help="default: from the content")
    group.add_argument(
        "--on-error",
        choices=["raise", "skip"],
        default="raise",
        help="stop at a bad record (the default), or skip and count it",
    )
    _add_reading(group.add_argument)


def _add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        default="auto",
        help="cpu, cuda, ...; default: a GPU if there is one",
    )


def _add_reading(add: Callable[..., object]) -> None:
    add_limit(add)
    add(
        "--writer-schemas",
        metavar="FOLDER",
        help="the schemas of Kafka messages, in files named ID.avsc or ID.proto",
    )
    add(
        "--allow-unknown-fields",
        action="store_true",
        help="accept fields that the schema lacks, without a warning",
    )


def _add_examples(parser: argparse.ArgumentParser, takes_inputs: bool) -> None:
    add = parser.add_argument_group("examples and labels").add_argument
    add(
        "--where",
        action="append",
        metavar="TEST",
        help="keep what passes: FIELD is present, or a comparison such as 'total>0'",
    )
    add("--labels", metavar="FILE", help="a CSV or Parquet table")
    add(
        "--key",
        metavar="FIELD[=COLUMN]",
        help="identifies an example, and its row; the model never sees it",
    )
    add(
        "--label",
        action="append",
        metavar="COLUMN[:KIND]",
        help="a column to learn, as binary, number or category",
    )
    add(
        "--cutoff",
        metavar="COLUMN",
        help="drop events after the time in this column, or after one time for all, "
        "such as 'now'; 'none' says that there is no cutoff",
    )
    inputs = add(
        "--input",
        dest="inputs",
        action="append",
        metavar="COLUMN[:KIND]",
        help="a column of the table for the model to read",
    )
    forecast = add(
        "--forecast",
        action="append",
        metavar="NAME=AGG(FIELD)[OP VALUE]",
        help="make labels of the rows after each cutoff: 'churned=count(orders)==0'",
    )
    horizon = add(
        "--horizon",
        metavar="LENGTH",
        help="how long after its cutoff a label is known, such as 28d; earlier labels "
        "are then inputs",
    )
    past = add(
        "--past-labels", metavar="FILE", help="a table of more such earlier labels"
    )
    if not takes_inputs:
        # They are still parsed, so that the command can say why it refuses them.
        inputs.help = forecast.help = horizon.help = past.help = argparse.SUPPRESS
    _add_joins(parser, "related tables")


def _add_joins(parser: argparse.ArgumentParser, title: str) -> None:
    add = parser.add_argument_group(title).add_argument
    add(
        "--with",
        dest="joins",
        type=_named,
        action="append",
        default=[],
        metavar="NAME=DATA",
        help="files of the table that --join calls NAME; NAME= alone gives no rows",
    )
    add(
        "--with-format",
        dest="join_formats",
        type=_named,
        action="append",
        default=[],
        metavar="NAME=FORMAT",
        help="default: from the content",
    )


def _named(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"expected a join's NAME and =, got '{text}'")
    return name, value


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) < 2**63):
        raise argparse.ArgumentTypeError(f"expected a whole number, got '{text}'")
    return int(text)


def _port(text: str) -> int:
    if _count(text) > 65_535:
        raise argparse.ArgumentTypeError("a port is at most 65535")
    return int(text)


def positive(text: str) -> int:
    if not _count(text):
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def add_limit(add: Callable[..., object]) -> None:
    add(
        "--limit",
        type=_limit,
        action="append",
        default=[],
        metavar="NAME=N",
        help=", ".join(f"{each.name} ({each.default:,})" for each in fields(Limits)),
    )


def _limit(text: str) -> tuple[str, int]:
    name, _, value = text.replace("-", "_").partition("=")
    names = [each.name for each in fields(Limits)]
    if name not in names:
        hint = did_you_mean(name, names) or f"; the limits are {', '.join(names)}"
        raise argparse.ArgumentTypeError(f"unknown limit '{name}'{hint}")
    return name, positive(value.replace(",", "").replace("_", ""))
