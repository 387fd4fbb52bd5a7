"""Inference over gRPC: requests and replies to and from their protobuf messages."""

from collections.abc import Iterator, Mapping, Sequence

from snoek_proto.datatypes import DataType
from snoek_proto.errors import InvalidInput
from snoek_proto.header import TensorHeader
from snoek_proto.inference import Array, InferReply, InferRequest, Parameters, by_name, supported
from snoek_proto.messages import DESCRIPTOR, InferParameter, ModelInferRequest, ModelInferResponse
from snoek_proto.raw import from_raw, to_raw
from snoek_proto.values import from_values

SERVICE = DESCRIPTOR.services_by_name["GRPCInferenceService"].full_name
SNOEK_SERVICE = DESCRIPTOR.services_by_name["SnoekService"].full_name

_Tensor = ModelInferRequest.InferInputTensor | ModelInferResponse.InferOutputTensor

_RAW = "raw contents"
_CONTENTS_FIELDS = {
    DataType.BOOL: "bool_contents",
    DataType.INT8: "int_contents",
    DataType.INT16: "int_contents",
    DataType.INT32: "int_contents",
    DataType.INT64: "int64_contents",
    DataType.UINT8: "uint_contents",
    DataType.UINT16: "uint_contents",
    DataType.UINT32: "uint_contents",
    DataType.UINT64: "uint64_contents",
    DataType.FP32: "fp32_contents",
    DataType.FP64: "fp64_contents",
    DataType.BYTES: "bytes_contents",
}


def encode_request(
    model: str,
    version: str,
    inputs: Mapping[str, Array],
    outputs: Sequence[str] = (),
    parameters: Mapping[str, bool | int | str] | None = None,
) -> ModelInferRequest:
    message = ModelInferRequest(model_name=model, model_version=version)
    for header, raw in _write_tensors(inputs):
        message.inputs.add(name=header.name, datatype=header.datatype, shape=header.shape)
        message.raw_input_contents.append(raw)
    for name in outputs:
        message.outputs.add(name=name)
    for name, value in (parameters or {}).items():
        setattr(message.parameters[name], _parameter_field(value), value)
    return message


def decode_request(message: ModelInferRequest) -> InferRequest:
    for tensor in message.inputs:
        _read_parameters(tensor.parameters)
    outputs = ((output.name, _read_parameters(output.parameters)) for output in message.outputs)
    return InferRequest(
        parameters=_read_parameters(message.parameters),
        inputs=by_name("input", _read_tensors(message.inputs, message.raw_input_contents)),
        outputs=by_name("output", outputs),
        id=message.id,
    )


def encode_reply(reply: InferReply) -> ModelInferResponse:
    """Write a reply. It is always raw, because Triton's clients fail on typed contents."""
    message = ModelInferResponse(
        model_name=reply.model_name, model_version=reply.model_version, id=reply.id
    )
    for header, raw in _write_tensors(reply.outputs):
        message.outputs.add(name=header.name, datatype=header.datatype, shape=header.shape)
        message.raw_output_contents.append(raw)
    return message


def decode_reply(message: ModelInferResponse) -> InferReply:
    outputs = by_name("output", _read_tensors(message.outputs, message.raw_output_contents))
    return InferReply(message.model_name, message.model_version, outputs, message.id)


def _write_tensors(tensors: Mapping[str, Array]) -> Iterator[tuple[TensorHeader, bytes]]:
    for name, array in tensors.items():
        header = TensorHeader.of(name, array)
        yield header, to_raw(header, array).tobytes()  # protobuf takes no other buffer


def _read_tensors(tensors: Sequence[_Tensor], raws: Sequence[bytes]) -> Iterator[tuple[str, Array]]:
    if raws and len(raws) != len(tensors):
        raise InvalidInput(
            f"Raw contents need one entry for each of the {len(tensors)} tensors, got {len(raws)}."
        )
    for index, tensor in enumerate(tensors):
        header = TensorHeader.parse(tensor.name, tensor.datatype, tensor.shape)
        typed = {field.name: values for field, values in tensor.contents.ListFields()}
        expected = _RAW if raws else _CONTENTS_FIELDS.get(header.datatype, _RAW)
        if strays := sorted(typed.keys() - {expected}):
            raise header.mismatch(f"{expected} alone", ", ".join(strays))
        if raws:
            yield tensor.name, from_raw(header, raws[index])
        else:
            yield tensor.name, from_values(header, list(typed.get(expected, ())))


def _parameter_field(value: bool | int | str) -> str:
    if isinstance(value, bool | str):
        return "bool_param" if isinstance(value, bool) else "string_param"
    return "int64_param" if value < 0 else "uint64_param"


def _read_parameters(parameters: Mapping[str, InferParameter]) -> Parameters:
    return supported(
        {key: value for key, choice in parameters.items() for _, value in choice.ListFields()}
    )
