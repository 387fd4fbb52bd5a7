"""Describe a served model: its contract, and a request to paste into a shell."""

import json
import math
import reprlib
import shlex
from urllib.parse import quote

from snoek_proto import DataType, TensorsInfo
from snoek_proto.rest_codec import JSON_LENGTH_HEADER
from snoek_server.repository.served import ServedModel

_MAX_PRINTED_VALUES = 100
_ZEROS = {DataType.BOOL: False, DataType.BYTES: ""}


def describe(model: ServedModel, base_url: str) -> list[str]:
    path = f"/v2/models/{quote(model.name, safe='', errors='replace')}/versions/{model.version}"
    why = f" ({model.backend_reason})" if model.backend_reason else ""
    return [
        f"{model.name}, version {model.version}, on the {model.pool.backend} backend{why}",
        *(f"  input   {tensor}" for tensor in model.inputs),
        *(f"  output  {tensor}" for tensor in model.outputs),
        *(f"  labels  {name}: {reprlib.repr(list(x))}" for name, x in model.labels.items()),
        *(f"  state   {name} from {output}" for name, output in model.state.items()),
        *(f"  {name[:5]:8}{note}" for name, note in model.media.notes.items()),
        f"  batch   {model.pool.verdict}",
        f"  try     {_example(model, base_url, f'{base_url}{path}/infer')}",
    ]


def _example(model: ServedModel, base_url: str, url: str) -> str:
    media = model.media
    encoder = media.text or media.image
    if encoder is None or len(encoder.inputs) < len(model.inputs):
        return _curl(url, model.inputs)
    if media.pooling:
        url, body = f"{base_url}/v1/embeddings", {"model": model.name, "input": "Hello, world."}
        return shlex.join(["curl", "-sS", url, "-d", json.dumps(body)])
    url += "?classification=5" if model.labels else ""
    if media.text:
        return shlex.join(["curl", "-sS", url, "-d", '{"inputs": {"text": "Hello, world."}}'])
    return shlex.join(["curl", "-sS", url, "--data-binary", "@photo.jpg"])


def _curl(url: str, inputs: TensorsInfo) -> str:
    """A shell line that sends the smallest input of the contract, filled with zeros."""
    counts = [math.prod(tensor.smallest_shape) for tensor in inputs]
    as_text = sum(counts) <= _MAX_PRINTED_VALUES
    tensors: list[dict[str, object]] = []
    binary_size = 0
    for tensor, count in zip(inputs, counts, strict=True):
        head = {"name": tensor.name, "datatype": tensor.datatype, "shape": tensor.smallest_shape}
        if as_text:
            tensors.append({**head, "data": [_ZEROS.get(tensor.datatype, 0)] * count})
        else:
            # An empty string is its length: four zero bytes.
            width = 4 if tensor.datatype is DataType.BYTES else tensor.datatype.numpy.itemsize
            tensors.append({**head, "parameters": {"binary_data_size": count * width}})
            binary_size += count * width

    body = json.dumps({"inputs": tensors}, separators=(",", ":"))  # ASCII, so one byte a character
    if as_text:
        return shlex.join(["curl", "-sS", url, "-d", body])
    curl = ["curl", "-sS", url, "-H", f"{JSON_LENGTH_HEADER}: {len(body)}", "--data-binary", "@-"]
    source = f"printf %s {shlex.quote(body)}; head -c {binary_size} /dev/zero"
    return f"{{ {source}; }} | {shlex.join(curl)}"
