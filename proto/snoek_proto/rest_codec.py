"""Inference over HTTP: a JSON object, then the raw bytes of any binary tensors."""

import codecs
import reprlib
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from snoek_proto.errors import InvalidInput
from snoek_proto.header import TensorHeader
from snoek_proto.inference import Array, InferReply, InferRequest, by_name, supported
from snoek_proto.raw import from_raw, to_raw
from snoek_proto.values import from_values, to_values

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"


class _Object(BaseModel):
    model_config = ConfigDict(strict=True)  # unknown keys pass: KServe's client adds its own

    parameters: dict[str, Any] | None = None


class _Input(_Object):
    name: str
    datatype: str
    shape: list[int] = Field(fail_fast=True)
    data: Any = None


class _Output(_Object):
    name: str


class _Request(_Object):
    id: str | None = None
    inputs: list[_Input] = Field(fail_fast=True)
    outputs: Annotated[list[_Output], Field(fail_fast=True)] | None = None


class Body(NamedTuple):
    """A reply to be written part after part, so that no tensor is copied."""

    headers: dict[str, str]
    parts: list[memoryview]


def decode_request(body: bytes, json_length: str | None = None) -> InferRequest:
    """Read a request. `json_length` is the value of JSON_LENGTH_HEADER, if it was sent."""
    split = len(body) if json_length is None else _parse_length(json_length, len(body))
    request = _parse_json(body[:split])
    outputs = ((o.name, supported(o.parameters or {})) for o in request.outputs or ())
    return InferRequest(
        parameters=supported(request.parameters or {}),
        inputs=by_name("input", _read_inputs(request.inputs, memoryview(body)[split:])),
        outputs=by_name("output", outputs),
        id=request.id or "",
    )


def encode_reply(reply: InferReply, request: InferRequest) -> Body:
    """Write a reply, with each output in the form that the request asked for."""
    outputs, raws = [], []
    for name, array in reply.outputs.items():
        header = TensorHeader.of(name, array)
        output: dict[str, Any] = {"name": name, "datatype": header.datatype, "shape": header.shape}
        if request.wants_binary(name):
            raws.append(to_raw(header, array))
            output["parameters"] = {"binary_data_size": len(raws[-1])}
        else:
            output["data"] = to_values(header, array)
        outputs.append(output)

    fields = {"model_name": reply.model_name, "model_version": reply.model_version, "id": reply.id}
    text = orjson.dumps({**fields, "outputs": outputs}, option=orjson.OPT_SERIALIZE_NUMPY)
    headers = {"Content-Type": "application/json"}
    if raws:
        headers = {"Content-Type": "application/octet-stream", JSON_LENGTH_HEADER: str(len(text))}
    parts = [memoryview(text), *raws]
    return Body({**headers, "Content-Length": str(sum(map(len, parts)))}, parts)


def _parse_length(text: str, body_length: int) -> int:
    try:
        length = int(text)
    except ValueError:
        length = 0
    if not 0 < length <= body_length:
        raise InvalidInput(
            f"{JSON_LENGTH_HEADER} needs the length of the JSON that starts the body, "
            f"from 1 to {body_length}, got {reprlib.repr(text)}."
        )
    return length


def _parse_json(text: bytes) -> _Request:
    try:
        # Windows tools start files with a byte-order mark.
        return _Request.model_validate_json(text.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        first = error.errors(include_url=False)[0]
        place = ".".join(map(str, first["loc"]))
        where = f"field {place!r}" if place else "body"
        explained = first["type"] in ("missing", "json_invalid")
        got = "" if explained else f", got {reprlib.repr(first['input'])}"
        raise InvalidInput(f"Bad request {where}: {first['msg']}{got}.") from None


def _read_inputs(inputs: list[_Input], binary: memoryview) -> Iterator[tuple[str, Array]]:
    used = 0
    for tensor in inputs:
        header = TensorHeader.parse(tensor.name, tensor.datatype, tensor.shape)
        size = supported(tensor.parameters or {}).get("binary_data_size")
        if (size is None) == (tensor.data is None):
            got = "neither" if size is None else "both"
            raise header.mismatch("either 'data' or the parameter 'binary_data_size'", got)
        if size is None:
            yield tensor.name, from_values(header, tensor.data)
            continue
        if type(size) is not int or size < 0:
            raise header.mismatch("a count of bytes as 'binary_data_size'", reprlib.repr(size))
        if size > len(binary) - used:
            expected = f"the {size} bytes of its 'binary_data_size' after the JSON"
            raise header.mismatch(expected, len(binary) - used)
        yield tensor.name, from_raw(header, binary[used : used + size])
        used += size
    if used != len(binary):
        raise InvalidInput(f"The inputs declare {used} bytes after the JSON, got {len(binary)}.")
