"""A model in the protocol's own words."""

import json
from typing import Any

from snoek_proto import TensorInfo, TensorsInfo
from snoek_server.repository.served import ServedModel
from snoek_server.triton.config import describe
from snoek_server.triton.contract import type_name

Description = dict[str, Any]


def metadata(model: ServedModel, versions: list[str]) -> Description:
    implicit = {x.input_name for x in model.triton.sequence_batching.state} if model.triton else ()
    return {
        "name": model.name,
        "versions": versions,
        "platform": _platform(model),
        "inputs": [x for x in _tensor_metadata(model.inputs) if x["name"] not in implicit],
        "outputs": _tensor_metadata(model.outputs),
    }


def config(model: ServedModel) -> Description:
    """Its config.pbtxt, if it has one, with what that leaves out. Else dims are whole shapes."""
    given: Description = {"max_batch_size": 0} if model.triton is None else describe(model.triton)
    implied = int(given["max_batch_size"] > 0)
    notes = {"batching": str(model.pool.verdict), **model.media.notes}
    if model.labels:
        notes["labels"] = json.dumps(dict(model.labels))
    return {
        **given,
        "name": model.name,
        "platform": given.get("platform") or _platform(model),
        "backend": str(model.pool.backend),
        "input": given.get("input") or _tensor_configs(model.inputs, implied),
        "output": given.get("output") or _tensor_configs(model.outputs, implied),
        "parameters": given.get("parameters", {})
        | {key: {"string_value": text} for key, text in notes.items()},
    }


def _platform(model: ServedModel) -> str:
    return "python" if model.file.is_python else "onnx_onnxv1"


def _tensor_metadata(tensors: TensorsInfo) -> list[Description]:
    return [{"name": t.name, "datatype": t.datatype.value, "shape": _dims(t)} for t in tensors]


def _tensor_configs(tensors: TensorsInfo, implied: int) -> list[Description]:
    return [
        {"name": t.name, "data_type": type_name(t.datatype), "dims": _dims(t)[implied:]}
        for t in tensors
    ]


def _dims(tensor: TensorInfo) -> list[int]:
    if tensor.shape is None:
        return [-1]  # the protocol cannot say "any rank"
    return [axis if isinstance(axis, int) else -1 for axis in tensor.shape]
