"""The HTTP endpoints."""

import asyncio
import base64
import json
import re
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.requests import Request as Call
from starlette.responses import Response
from starlette.routing import Route

from ...schema.errors import shown
from . import tensors
from .requests import Refusal, Request, from_json
from .rows import rows_of
from .service import Service
from .tensors import Tensor

ENDPOINTS = "predict", "embed", "anomalies", "explain"
_BODY_SECONDS = 30
# A larger body is parsed in a thread, so that probes are answered meanwhile.
_SMALL = 2**16
_WIRE = re.compile("protobuf|avro|octet-stream")
_OPENS_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*[{\[]")
_JSON_LENGTH = "Inference-Header-Content-Length"


def application(service: Service) -> Starlette:
    def post(path: str, handler: Callable[..., Any], *bound: Any) -> Route:
        return Route(path, partial(handler, service, *bound), methods=["POST"])

    def get(path: str, handler: Callable[..., Any]) -> Route:
        return Route(path, partial(handler, service))

    routes = [post(f"/{each}", _rows, each) for each in ENDPOINTS]
    for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        routes += [post(f"{model}/infer", _infer), get(f"{model}/ready", _ready)]
        routes.append(get(model, _metadata))
    routes += [get("/v2", _server), get("/metrics", _metrics)]
    routes += [get("/v2/health/live", _live), get("/v2/health/ready", _ready)]
    handlers: Any = {Refusal: _refused, HTTPException: _lost}
    return Starlette(routes=routes, exception_handlers=handlers)


def _json(value: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(json.dumps(value), status, headers, "application/json")


async def _refused(_: Call, refusal: Refusal) -> Response:
    is_busy = refusal.status == HTTPStatus.SERVICE_UNAVAILABLE
    headers = {"Retry-After": "1"} if is_busy else None
    return _json({"error": str(refusal), **refusal.details}, refusal.status, headers)


async def _lost(_: Call, error: HTTPException) -> Response:
    message = f"{error.detail.lower()}; POST records to /{', /'.join(ENDPOINTS)}"
    return _json({"error": message}, error.status_code, error.headers)


async def _body(service: Service, call: Call) -> bytes:
    most, body = service.bounds.body_bytes, bytearray()
    if call.headers.get("content-encoding", "identity") != "identity":
        status = HTTPStatus.UNSUPPORTED_MEDIA_TYPE
        raise Refusal("send the body without a Content-Encoding", status)
    try:
        if int(call.headers.get("content-length", 0)) <= most:
            async with asyncio.timeout(_BODY_SECONDS):
                async for piece in call.stream():
                    body += piece
                    if len(body) > most:
                        break
                else:
                    return bytes(body)
    except (TimeoutError, ClientDisconnect):
        message = f"the body did not arrive within {_BODY_SECONDS} seconds"
        raise Refusal(message, HTTPStatus.REQUEST_TIMEOUT) from None
    message = f"the body is over the limit of {most:,} bytes"
    raise Refusal(message, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)


async def _parsed(parse: Callable[..., Any], body: bytes, *more: Any) -> Any:
    if len(body) <= _SMALL:
        return parse(body, *more)
    return await asyncio.to_thread(parse, body, *more)


async def _rows(service: Service, endpoint: str, call: Call) -> Response:
    with service.serving(endpoint):
        query = call.query_params if call.scope["query_string"] else dict[str, str]()
        for name in (each for each in query if each not in ("cutoff", "format")):
            raise Refusal(f"the parameters are cutoff and format, not {shown(name)}")
        body, type_ = await _body(service, call), call.headers.get("content-type", "")
        is_wire = _WIRE.search(type_ := type_.lower()) and "json" not in type_
        if not (is_wire or body.strip()):
            raise Refusal("the body is empty")
        # Unless it is told, curl calls everything a form.
        if "json" in type_ or (not is_wire and _OPENS_JSON.match(body)):
            request = await _parsed(from_json, body, service.reader)
        else:
            request = Request([body], may_be_file=True)
        request.format = query.get("format")
        if request.cutoff is None:
            request.cutoff = query.get("cutoff")
        return _json(rows_of(await service.answer(endpoint, request, len(body))))


async def _infer(service: Service, call: Call) -> Response:
    with service.serving("infer"):
        service.require_model(**call.path_params)
        body, length = await _body(service, call), call.headers.get(_JSON_LENGTH)
        request, wanted, is_binary, own = await _parsed(
            _inference, body, length, service
        )
        outputs, tail = [], b""
        for each in await tensors.infer(service, request, len(body), [*wanted]):
            outputs.append(output := each._asdict())
            if wanted.get(each.name, is_binary):
                size = {"binary_data_size": len(raw := each.raw())}
                output["parameters"], tail = {**each.parameters, **size}, tail + raw
                del output["data"]
        answer = {"model_name": service.name, "model_version": "1", **own}
        if all("data" in each for each in outputs):
            return _json(answer | {"outputs": outputs})
        head = json.dumps(answer | {"outputs": outputs}).encode()
        headers = {_JSON_LENGTH: str(len(head))}
        return Response(head + tail, 200, headers, "application/octet-stream")


def _inference(body: bytes, length: str | None, service: Service) -> tuple[Any, ...]:
    """The request; which outputs are binary, by name and by default; and its id."""
    try:
        end = int(length or len(body))
        head, inputs = json.loads(body[:end]), []
        for each in head["inputs"]:
            own = each.get("parameters") or {}
            if (size := own.get("binary_data_size")) is not None:
                is_bytes, end = each["datatype"] == "BYTES", end + size
                data = tensors.elements(body[end - size : end]) if is_bytes else []
            else:
                data = _elements(each["data"], own.get("content_type") == "base64")
            shape = [*map(int, each["shape"])]
            inputs.append(Tensor(str(each["name"]), each["datatype"], shape, data))
        given = dict(head.get("parameters") or {})
        is_binary = given.get("binary_data_output")
        wanted = {
            str(e["name"]): (e.get("parameters") or {}).get("binary_data", is_binary)
            for e in head.get("outputs") or ()
        }
    except (
        ArithmeticError,
        AttributeError,
        KeyError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise Refusal(f"not an inference request: {reason}") from None
    own = {"id": head["id"]} if "id" in head else {}
    return tensors.request_of(service, inputs, given), wanted, is_binary, own


def _elements(data: Any, is_base64: bool) -> list[Any]:
    if isinstance(data, list):
        return [each for item in data for each in _elements(item, is_base64)]
    if not isinstance(data, str):
        return [data]
    return [base64.b64decode(data, validate=True) if is_base64 else data.encode()]


async def _metadata(service: Service, call: Call) -> Response:
    service.require_model(**call.path_params)
    return _json(tensors.metadata(service))


async def _ready(service: Service, call: Call) -> Response:
    if call.path_params:
        service.require_model(**call.path_params)
    # The protocol has a 4xx stand for false.
    answer = {"name": service.name, "ready": service.is_ready}
    return _json(answer, 200 if service.is_ready else HTTPStatus.BAD_REQUEST)


async def _live(service: Service, call: Call) -> Response:
    return _json({"live": True})


async def _server(service: Service, call: Call) -> Response:
    return _json(tensors.SERVER)


async def _metrics(service: Service, call: Call) -> Response:
    text = await asyncio.to_thread(generate_latest, service.metrics.registry)
    return Response(text, headers={"Content-Type": CONTENT_TYPE_LATEST})
