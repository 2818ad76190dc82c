"""A traced program and its description, as the content of a file."""

import io
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from .fields import Port

_METADATA = "schemac"
_OPSET = 18


def as_pt2(program: ExportedProgram, description: str) -> bytes:
    stream = io.BytesIO()
    torch.export.save(program, stream, extra_files={_METADATA: description})
    return stream.getvalue()


def as_onnx(
    program: ExportedProgram,
    description: str,
    inputs: Sequence[Port],
    outputs: Sequence[Port],
) -> bytes:
    from onnxscript import ir, optimizer

    converted = torch.onnx.export(
        program,
        opset_version=_OPSET,
        optimize=False,
        verbose=False,
        custom_translation_table={torch.ops.aten.scalar_tensor.default: _scalar},
    )
    assert converted is not None
    model, graph = converted.model, converted.model.graph
    # The full optimiser would also drop a term like `+ 1e-9`, as if it were zero.
    optimizer.fold_constants(model, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(model)
    model.metadata_props[_METADATA] = description
    graph.metadata_props.clear()

    inner = list(graph.initializers.values())
    for node in graph.all_nodes():
        node.metadata_props.clear()
        inner += node.outputs
    # A target may be called "linear" or "sum_1", as the exporter's own values are.
    public = {port.name for port in (*inputs, *outputs)}
    unused = (name for n in itertools.count() if (name := f"_{n}") not in public)
    for value in inner:
        value.metadata_props.clear()
        if value.name in public:
            value.name = next(unused)

    values = [*graph.inputs, *graph.outputs]
    for value, port in zip(values, [*inputs, *outputs], strict=True):
        value.metadata_props.clear()
        value.name = port.name
        value.shape = ir.Shape(port.shape)
    content: bytes = converted.model_proto.SerializeToString()
    return content


def _scalar(
    s: Any,
    dtype: int = -1,
    layout: str = "",
    device: str = "",
    pin_memory: bool = False,
) -> Any:
    """As the exporter's own, which would round a double to single precision."""
    from onnxscript import ir, opset18

    if isinstance(s, float):
        exact: Any = ir.tensor(s, ir.DataType.DOUBLE)
        s = opset18.Constant(value=exact)
    return opset18.Cast(s, to=ir.DataType.FLOAT if dtype == -1 else dtype)
