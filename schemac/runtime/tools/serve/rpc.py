"""The gRPC service of the Open Inference Protocol."""

import functools
from http import HTTPStatus
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from . import tensors
from .requests import Refusal
from .service import Service
from .tensors import Tensor

# The protocol's messages, whose fields count from 1; a star marks a list. On the wire a
# map is a list of entries, and the names of types do not show.
_MESSAGES = {
    "Empty": "",
    "Flag": "bool value",
    "Model": "string name, string version",
    "Server": "string name, string version, *string extensions",
    "Metadata": "string name, *string versions, string platform, *Tensor inputs, "
    "*Tensor outputs",
    "Parameter": "bool flag, int64 whole, string text, double real, uint64 unsigned",
    "Entry": "string key, Parameter value",
    "Contents": "*bool flags, *int32 ints, *int64 longs, *uint32 uints, "
    "*uint64 ulongs, *float floats, *double doubles, *bytes elements",
    "Tensor": "string name, string datatype, *int64 shape, *Entry parameters, "
    "Contents contents",
    "Wanted": "string name",
    "Request": "string model_name, string model_version, string id, "
    "*Entry parameters, *Tensor inputs, *Wanted outputs, *bytes raw",
    "Response": "string model_name, string model_version, string id, "
    "*Entry parameters, *Tensor outputs, *bytes raw",
}
_CODES = {
    HTTPStatus.BAD_REQUEST: grpc.StatusCode.INVALID_ARGUMENT,
    HTTPStatus.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: grpc.StatusCode.RESOURCE_EXHAUSTED,
    HTTPStatus.INTERNAL_SERVER_ERROR: grpc.StatusCode.INTERNAL,
    HTTPStatus.SERVICE_UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
}


def server_for(service: Service) -> Any:
    async def live(_: Any) -> Any:
        return {"value": True}

    async def ready(_: Any) -> Any:
        return {"value": service.is_ready}

    async def model_ready(model: Any) -> Any:
        service.require_model(model.name, model.version)
        return {"value": service.is_ready}

    async def about(_: Any) -> Any:
        return tensors.SERVER

    async def metadata(model: Any) -> Any:
        service.require_model(model.name, model.version)
        return tensors.metadata(service)

    methods = {
        "ServerLive": _method(live, "Empty", "Flag"),
        "ServerReady": _method(ready, "Empty", "Flag"),
        "ModelReady": _method(model_ready, "Model", "Flag"),
        "ServerMetadata": _method(about, "Empty", "Server"),
        "ModelMetadata": _method(metadata, "Model", "Metadata"),
        "ModelInfer": _method(
            functools.partial(_infer, service), "Request", "Response"
        ),
    }
    name = "inference.GRPCInferenceService"
    options = [
        ("grpc.max_receive_message_length", min(service.bounds.body_bytes, 2**31 - 1)),
        # Or a second server on the port would take half of the calls, in silence.
        ("grpc.so_reuseport", 0),
    ]
    handlers = [grpc.method_handlers_generic_handler(name, methods)]
    return grpc.aio.server(handlers=handlers, options=options)


def _method(work: Any, takes: str, gives: str) -> Any:
    request, response = _classes()[takes], _classes()[gives]

    async def handle(data: bytes, context: Any) -> Any:
        try:
            return response(**await work(request.FromString(data))).SerializeToString()
        except DecodeError:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "a damaged message")
        except Refusal as refusal:
            # It travels in a header, whose size clients limit.
            message = str(refusal)[:600].encode(errors="replace").decode()
            await context.abort(_CODES[HTTPStatus(refusal.status)], message)

    return grpc.unary_unary_rpc_method_handler(handle)


async def _infer(service: Service, call: Any) -> dict[str, Any]:
    with service.serving("grpc"):
        service.require_model(call.model_name, call.model_version)
        if call.raw and len(call.raw) != len(call.inputs):
            raise Refusal("give raw contents for every input, or for none")
        inputs = []
        for index, each in enumerate(call.inputs):
            is_raw = call.raw and each.datatype == "BYTES"
            data = (
                tensors.elements(call.raw[index]) if is_raw else each.contents.elements
            )
            inputs.append(Tensor(each.name, each.datatype, each.shape, data))
        given = {e.key: v for e in call.parameters for _, v in e.value.ListFields()}
        request = tensors.request_of(service, inputs, given)
        wanted = [*dict.fromkeys(str(each.name) for each in call.outputs)]
        outputs = await tensors.infer(service, request, call.ByteSize(), wanted)
        return {
            "model_name": service.name,
            "model_version": "1",
            "id": call.id,
            "outputs": [*map(_described, outputs)],
            "raw": [each.raw() for each in outputs],
        }


def _described(tensor: Tensor) -> dict[str, Any]:
    entries = [{"key": k, "value": {"text": v}} for k, v in tensor.parameters.items()]
    name, datatype, shape, *_ = tensor
    return {"name": name, "datatype": datatype, "shape": shape, "parameters": entries}


@functools.cache
def _classes() -> dict[str, Any]:
    """In a pool of their own, as a client library may define the same names."""
    file = descriptor_pb2.FileDescriptorProto(name="inference.proto")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, text in enumerate(filter(None, fields.split(", ")), 1):
            kind, own = text.lstrip("*").split()
            field = message.field.add(name=own, number=number)
            field.label = field.LABEL_REPEATED if "*" in text else field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
