import numpy as np
import pytest
from google.protobuf.message import DecodeError

from snoek_proto import InvalidInput
from snoek_proto.messages import ModelInferRequest
from snoek_proto.wire import appended, taken_out

RAW = ModelInferRequest.RAW_INPUT_CONTENTS_FIELD_NUMBER
HEAD = ModelInferRequest(model_name="m", inputs=[{"name": "x", "shape": [1, 300]}])


@pytest.mark.parametrize("size", [0, 1, 127, 128, 16383, 16384, 2**21])
def test_it_agrees_with_protobuf(size):
    values = [np.random.default_rng(size).bytes(size), b"", b"last"]
    wire = appended(HEAD.SerializeToString(), RAW, map(memoryview, values))
    assert ModelInferRequest.FromString(wire).raw_input_contents == values
    assert taken_out(wire, RAW) == (HEAD.SerializeToString(), values)


def test_a_damaged_message_is_read_as_protobuf_reads_it():
    def parsed(wire, raws=()):
        try:
            message = ModelInferRequest.FromString(wire)
        except DecodeError:
            return None
        message.raw_input_contents.extend(map(bytes, raws))
        return message

    rng = np.random.default_rng(0)
    whole = appended(HEAD.SerializeToString(), RAW, [memoryview(bytes(200)), memoryview(b"ab")])
    for _ in range(2000):
        wire = bytearray(whole[: rng.integers(1, len(whole) + 1)] if rng.integers(2) else whole)
        wire[rng.integers(min(len(wire), 20))] = rng.integers(256)
        if parts := taken_out(bytes(wire), RAW):
            assert parsed(*parts) == parsed(bytes(wire))


def test_a_message_of_countless_fields_is_refused():
    with pytest.raises(InvalidInput, match="more than 4096 fields"):
        taken_out(b"\x2a\x00" * 2**24, RAW)
