"""Exporting a model to a file, in the format that its suffix names."""

import io
import json
import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ...model import BaseModel
from ...nn.custom import Custom
from ...nn.heads import Head, MultiClass
from ...nn.inference import through
from ...schema.errors import UsageError, note
from ...storage import replacing
from ..extras import optional
from . import formats, tracing
from .fields import EXAMPLES, Port
from .layout import Layout

# Protobuf's limit on one message, less some room for the graph.
_MOST_ONNX_BYTES = 2_000_000_000


def write(
    model: BaseModel, path: str | os.PathLike[str], max_depth: int | None
) -> dict[str, Any]:
    """Returns the description that the file holds."""
    if model.overrides("forward", "embed"):
        raise UsageError(
            "cannot export a model that overrides forward or embed: they take a batch "
            "of records, and an exported network takes only tensors"
        )
    networks, heads = model.networks, model.heads
    model.require_trained(heads)
    layout = Layout(model, max_depth)
    suffix = Path(path).suffix.lower()
    if suffix not in (".onnx", ".pt2"):
        raise UsageError(f"{path}: the name must end in .onnx or .pt2")
    graph = tracing.Graph(model, layout)
    outputs = _outputs(graph)
    if suffix == ".onnx":
        _check_for_onnx(graph, [*layout.ports, *outputs])
    tasks = {str(head.name): _task(head) for head in heads}
    description = {
        "inputs": [_described(port) for port in layout.ports],
        "outputs": [_described(port) | tasks.get(port.name, {}) for port in outputs],
        "max_depth": layout.max_depth,
    }
    text = json.dumps(description)
    note("Tracing the network. A large one takes minutes.")
    with _quiet(), _blaming_encoders(networks[0]):
        program = tracing.trace(graph, layout)
        if suffix == ".onnx":
            content = formats.as_onnx(program, text, layout.ports, outputs)
        else:
            content = formats.as_pt2(program, text)
    with replacing(path) as stream:
        stream.write(content)
    return description


def _outputs(graph: tracing.Graph) -> list[Port]:
    for head in graph.heads:
        if isinstance(head, MultiClass):
            head.checked(None)
    return [
        Port(name, each.numpy().dtype.name, (EXAMPLES, *each.shape[1:]))
        for name, each in through(graph.heads, graph.nothing()).items()
    ]


def _described(port: Port) -> dict[str, Any]:
    return port._asdict() | {"shape": list(port.shape)}


def _task(head: Head) -> dict[str, Any]:
    classes = {"classes": list(head.classes)} if isinstance(head, MultiClass) else {}
    own = {n: v for n, v in head.decision.items() if n != "asked"}
    return {"task": type(head).__name__} | classes | own


def _check_for_onnx(graph: nn.Module, ports: Sequence[Port]) -> None:
    for module in ("onnx", "onnxscript"):
        optional(module, "exporting to ONNX", "onnx onnxscript")
    if sum(each.nbytes for each in graph.state_dict().values()) > _MOST_ONNX_BYTES:
        raise UsageError("one ONNX file holds at most 2 GB of weights; export to .pt2")
    if len({port.name for port in ports}) < len(ports):
        raise UsageError("a target has the name of an input; export to .pt2")


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn, log and print about their own workings."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


@contextmanager
def _blaming_encoders(network: nn.Module) -> Iterator[None]:
    """Our own modules all export, so a failure is down to the user's, if any."""
    labels = [f"'{m.label}'" for m in network.modules() if isinstance(m, Custom)]
    try:
        yield
    except Exception as error:
        if not labels or isinstance(error, UsageError):
            raise
        cause = (
            error.__cause__ if isinstance(error, torch.onnx.OnnxExporterError) else None
        )
        reason = str(cause or error).strip().partition("\n")[0][:200]
        raise UsageError(
            f"cannot export the encoder of {' or '.join(labels)}: it must use only "
            f"tensor operations, which suit any number of values ({reason})"
        ) from error
