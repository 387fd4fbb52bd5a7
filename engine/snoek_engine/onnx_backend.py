"""ONNX's standard backend interface. `device` is "CPU" or "CUDA", and `backend` may name one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx.backend.base import Backend, BackendRep, namedtupledict

from snoek_engine import WorkerConfig, create_worker, load_model
from snoek_engine.backends import backend_of
from snoek_engine.config import BackendType
from snoek_engine.inputs import by_name
from snoek_engine.loading.edges import carrier
from snoek_engine.loading.support import OPSETS
from snoek_engine.operators import Array
from snoek_engine.operators.arguments import each
from snoek_proto import InvalidModel, Unavailable

DEVICES = {"CPU": BackendType.CPU, "CUDA": BackendType.CUDA}


class Prepared(BackendRep):
    """Takes and gives the file's own types, where a worker has the protocol's."""

    def __init__(self, proto: onnx.ModelProto, backend: str, config: WorkerConfig) -> None:
        self.model = load_model(proto.SerializeToString())
        self._worker = create_worker(self.model, backend, config)
        self._declared = [(v.name, v.type.tensor_type.elem_type) for v in proto.graph.output]

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The inputs are a mapping, a sequence in the model's order, or the only one."""
        given = {name: _carried(x) for name, x in by_name(self.model, inputs).items()}
        outputs = self._worker.execute_and_wait(given)
        kind = namedtupledict("Outputs", [name for name, _ in self._declared])
        return kind(*(_restored(outputs[name], code) for name, code in self._declared))


def _carried(value: Any) -> Array:
    is_proto = isinstance(value, onnx.TensorProto)
    array = onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)
    if array.dtype.kind in "OSU":
        return array.astype(object)
    return array.astype(carrier(ir.DataType.from_numpy(array.dtype)).numpy(), copy=False)


def _restored(array: Array, code: int) -> Array:
    if array.dtype.kind == "O":
        return each(bytes.decode, array)
    is_carried = code and carrier(ir.DataType(code)).numpy() == array.dtype
    return array.astype(ir.DataType(code).numpy(), copy=False) if is_carried else array


class SnoekBackend(Backend):
    @classmethod
    def prepare(
        cls, model: onnx.ModelProto, device: str = "CPU", backend: str | None = None, **config: Any
    ) -> Prepared:
        """Other keywords are `WorkerConfig`'s. Raises InvalidModel for what cannot be run."""
        kind, _, number = device.partition(":")
        if kind not in DEVICES:
            raise ValueError(f"The device must be one of {list(DEVICES)}, got {device!r}.")
        if kind == "CUDA" and number:
            config["gpus"] = (int(number),)
        # ONNX's test runner passes its tolerances along.
        settings = {key: x for key, x in config.items() if key not in ("rtol", "atol")}
        return Prepared(model, backend or DEVICES[kind], WorkerConfig(**settings))

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            load_model(model.SerializeToString())
        except InvalidModel:
            return False
        return cls.supports_device(device)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Sequence[Any] | Mapping[str, Any],
        device: str = "CPU",
        outputs_info: Any = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """The node is of the newest opset, or of `opset_version`."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(x) for name, x in inputs.items()}
        declared = [
            onnx.helper.make_tensor_value_info(name, ir.DataType.from_numpy(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opsets = [onnx.helper.make_opsetid("", options.pop("opset_version", OPSETS[-1]))]
        graph = onnx.helper.make_graph([node], "node", declared, outputs)
        model = onnx.helper.make_model(graph, opset_imports=opsets)
        return cls.prepare(model, device, **options).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            backend_of(DEVICES[device.partition(":")[0]])
        except (KeyError, Unavailable):
            return False
        return True


is_compatible = SnoekBackend.is_compatible
prepare = SnoekBackend.prepare
run_model = SnoekBackend.run_model
run_node = SnoekBackend.run_node
supports_device = SnoekBackend.supports_device
