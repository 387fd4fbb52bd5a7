"""The OpenAPI description: FastAPI's of the routes, and each model's own requests."""

import copy
import math
import re
from collections.abc import Collection
from typing import Any
from urllib.parse import quote

import msgspec
import numpy as np

from snoek_proto import DataType, TensorInfo
from snoek_proto.inference import CLASSES
from snoek_proto.media import IMAGE, TEXT, TEXT_PAIR
from snoek_server.media.embeddings_api import Embeddings
from snoek_server.parameters import Options
from snoek_server.repository import ServedModel

Schema = dict[str, Any]

# A browser cannot show more. The plain form comes on top of the standard one, so it stops sooner.
_MAX_EXAMPLE_VALUES = 2**20
_MAX_PLAIN_EXAMPLE_VALUES = 2**14
_MAX_VALUES_OF_ALL = 2**21  # of which each model has an equal part

_PARAMETERS = Options.model_json_schema()["properties"]
_TEXT = {"type": "string"}
_RAW_IMAGE = {
    f"image/{kind}": {"schema": {"type": "string", "format": "binary"}}
    for kind in ("jpeg", "png", "webp")
}


def describe(routes: Schema, models: Collection[ServedModel]) -> Schema:
    paths = copy.deepcopy(routes["paths"])
    for path, operations in paths.items():
        for operation in operations.values():
            _complete(path, operation)
    own = {}
    for model in models:
        name = quote(model.name, safe="", errors="replace")
        examples = _examples(model, min(_MAX_EXAMPLE_VALUES, _MAX_VALUES_OF_ALL // len(models)))
        body = _json(_request(model), examples=examples)
        if model.media.image:
            body["content"] |= _RAW_IMAGE
        for verb in ("infer", "submit"):
            operation = dict(paths[f"/v2/models/{{name}}/{verb}"]["post"])
            del operation["operationId"]
            # Names go where Swagger UI shows text as it is, and so never in a description.
            operation["tags"] = [f"{model.name}, version {model.version}"]
            operation["parameters"] = [x for x in operation["parameters"] if x["in"] != "path"]
            operation["requestBody"] = body
            own[f"/v2/models/{name}/versions/{model.version}/{verb}"] = {"post": operation}
    return {**routes, "paths": own | paths}


def _complete(path: str, operation: Schema) -> None:
    """Add what FastAPI cannot see, since our routes read their requests themselves."""
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": _TEXT}
        for name in re.findall(r"\{(\w+)}", path)
    ]
    if path.startswith("/v2/tickets/") and operation["operationId"].startswith(("peek", "fetch")):
        parameters.append(
            {"name": "wait", "in": "query", "schema": {"type": "number", "minimum": 0}}
        )
    if path.endswith("/submit"):
        parameters.append({"name": "Idempotency-Key", "in": "header", "schema": _TEXT})
    if path.endswith(("/infer", "/submit")):
        operation["requestBody"] = _json(_request(None))
    error: Schema = {"type": "object", "properties": {"error": _TEXT}}
    if path.startswith("/v1/"):
        error = _object({"error": _object({"message": _TEXT, "type": _TEXT})})
    if path == "/v1/embeddings":
        (_,), forms = msgspec.json.schema_components([Embeddings])
        example = {"model": "NAME", "input": ["Hello, world."]}
        operation["requestBody"] = _json(forms["Embeddings"], example=example)
    operation["parameters"] = parameters
    operation["responses"]["default"] = {"description": "An error", **_json(error)}


def _json(schema: Schema, **more: object) -> Schema:
    return {"content": {"application/json": {"schema": schema, **more}}}


def _object(properties: Schema, *required: str, **more: object) -> Schema:
    return {"type": "object", "properties": properties, "required": required, **more}


def _list(items: Schema, **more: object) -> Schema:
    return {"type": "array", "items": items, **more}


def _request(model: ServedModel | None) -> Schema:
    if model is None:
        standard, plain = _list(_tensor(None)), dict[str, Any](type="object")
        output: Schema = _TEXT
    else:
        needed = [name for name in model.inputs.names if name not in model.state]
        tensors = {"anyOf": [*map(_tensor, model.inputs)] or [{}]}
        standard = _list(tensors, minItems=len(needed), maxItems=len(model.inputs))
        lists = {info.name: _nested(info) for info in model.inputs}
        plain = _object(lists, *needed, additionalProperties=False)
        output = {"enum": model.outputs.names + [x.name for x in model.media.added.values()]}
        names = [TEXT, TEXT_PAIR] * bool(model.media.text) + [IMAGE] * bool(model.media.image)
        if media := [TensorInfo(name=x, datatype=DataType.BYTES, shape=(None,)) for x in names]:
            standard = _list({"anyOf": [*map(_tensor, [*model.inputs, *media])]}, minItems=1)
            plain = {"anyOf": [plain, _object({x.name: _nested(x) for x in media}, names[0])]}
    wishes = _object(
        {CLASSES: {"type": "integer", "minimum": 0}, "binary_data": {"type": "boolean"}}
    )
    return _object(
        {
            "id": _TEXT,
            "inputs": {"anyOf": [standard | {"title": "standard"}, plain | {"title": "plain"}]},
            "outputs": _list(
                {"anyOf": [output, _object({"name": output, "parameters": wishes}, "name")]}
            ),
            "parameters": _object(_PARAMETERS),
        },
        "inputs",
    )


def _tensor(info: TensorInfo | None) -> Schema:
    size = {"type": "integer", "minimum": 0}
    fields = {
        "name": _TEXT,
        "datatype": {"enum": [*DataType]},
        "shape": _list(size),
        "data": _list({}),
    }
    if info is not None:
        fields |= {"name": {"const": info.name}, "datatype": {"const": info.datatype}}
        fields["data"] = _list(_element(info.datatype))
        if info.shape is not None:
            axes = [{"const": axis} if isinstance(axis, int) else size for axis in info.shape]
            exactly = {"minItems": len(axes), "maxItems": len(axes)}
            fields["shape"] = _list(size, **exactly) | ({"prefixItems": axes} if axes else {})
    return _object(fields, *fields)


def _nested(info: TensorInfo) -> Schema:
    if info.shape is None:
        return {}
    schema = _element(info.datatype)
    for axis in reversed(info.shape):
        exactly = {"minItems": axis, "maxItems": axis} if isinstance(axis, int) else {}
        schema = _list(schema, **exactly)
    return schema


def _element(datatype: DataType) -> Schema:
    if datatype.numpy.kind in "iu":
        limits = np.iinfo(datatype.numpy)
        return {"type": "integer", "minimum": limits.min, "maximum": limits.max}
    return {"type": {DataType.BOOL: "boolean", DataType.BYTES: "string"}.get(datatype, "number")}


def _examples(model: ServedModel, most_values: int) -> Schema:
    """The smallest input of the contract, filled with zeros."""
    count = sum(math.prod(info.smallest_shape) for info in model.inputs)
    if count > most_values:
        return {}
    standard, plain = [], {}
    for info in model.inputs:
        shape = info.smallest_shape
        zero = {DataType.BOOL: False, DataType.BYTES: ""}.get(info.datatype, 0)
        zeros = np.full(shape, zero, object)
        standard.append(
            {
                "name": info.name,
                "datatype": info.datatype,
                "shape": shape,
                "data": zeros.ravel().tolist(),
            }
        )
        plain[info.name] = zeros.tolist()
    forms = {"plain": plain} if count <= _MAX_PLAIN_EXAMPLE_VALUES else {}
    if model.media.text:
        forms = {"text": {TEXT: ["Hello, world."]}, **forms}
    return {name: {"value": {"inputs": x}} for name, x in (forms | {"standard": standard}).items()}
