# ruff: noqa: F811 (the fixture of stores.py)
"""A store as the first release leaves it. Every later release must open it, so never edit these."""

import numpy as np
import pytest
import redis

from snoek_proto import DataType
from snoek_server.store import records
from snoek_server.store.records import Sequence, decode, encode
from tests.server.harness import Server
from tests.server.scheduled import data, fetch, floats, post, refusal, submit, until
from tests.server.stores import valkey  # noqa: F401

DONE, FAILED, ACCEPTED = "d" * 32, "f" * 32, "a" * 32  # three steps of sequence 7

# y = s + x. The records hold a digest of these bytes, and one of the key.
MODEL = (
    b'\x08\n:K\n\x10\n\x01s\n\x01x\x12\x01y"\x03Add:\x00\x12\x01gZ\x10\n\x01x\x12\x0b\n\t'
    b"\x08\x01\x12\x05\n\x03\x12\x01NZ\x10\n\x01s\x12\x0b\n\t\x08\x01\x12\x05\n\x03\x12\x01"
    b"Nb\x10\n\x01y\x12\x0b\n\t\x08\x01\x12\x05\n\x03\x12\x01NB\x04\n\x00\x10\x15"
)
KEY = "the-key"

# By its key, the charge of each record and its bytes.
RECORDS = {
    "snoek:receipt:e5bdf022f3f69e9433ab9cf5f11e777f/sum/first": (
        "tickets 1024",
        (
            b"\x01\x83\xa6ticket\xd9 dddddddddddddddddddddddddddddddd\xa7version\xa11\xa6digest\xc4"
            b" \xf8\x7f#W\x94\x1a|!\xa5\x88\xdcv\xe3\x88/\x87\xbd\xbc\x86d\x9bG\xd8=]\xc1\x0b\xb3w"
            b"\x18\x8d\xb5"
        ),
    ),
    "snoek:sequence:e5bdf022f3f69e9433ab9cf5f11e777f/sum/7": (
        "sequences 1028",
        (
            b"\x01\x84\xa4line\x91\xd9 aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa\xa5state\x81\xa1s\x93\xa4FP"
            b"32\x91\x01\xc4\x04\x00\x00\xa0@\xa5model\xd9@2dcde4f65a2226d954a18cd63f55dee5162eac7c"
            b"c410d10a9af9760c990baf8f\xa4size\xcd\x04\x04"
        ),
    ),
    "snoek:submission:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa": (
        "submissions 1028",
        (
            b"\x01\x84\xa5model\xa3sum\xa7version\xa11\xa8identity\xd9@2dcde4f65a2226d954a18cd63f55"
            b"dee5162eac7cc410d10a9af9760c990baf8f\xa7request\x85\xa6inputs\x81\xa1x\x93\xa4FP32"
            b"\x91\x01\xc4\x04\x00\x00\x00@\xa7outputs\x80\xaaparameters\x81\xabsequence_id\x07\xa2"
            b"id\xa0\xa5plain\xc2"
        ),
    ),
    "snoek:ticket:ffffffffffffffffffffffffffffffff": (
        "tickets 1346",
        (
            b"\x01\x8b\xa5owner\xd9 e5bdf022f3f69e9433ab9cf5f11e777f\xa4form\x85\xa6inputs\x80\xa7o"
            b"utputs\x80\xaaparameters\x81\xb2binary_data_output\xc2\xa2id\xa0\xa5plain\xc2\xa4size"
            b"\xcd\x05B\xa7guessed\xc2\xa7receipt\xa0\xa8sequence\xd9/sequence:e5bdf022f3f69e9433ab"
            b"9cf5f11e777f/sum/7\xa5state\xa6failed\xa9takeovers\x00\xa8declined\xcb\x00\x00\x00"
            b"\x00\x00\x00\x00\x00\xa6result\xc0\xa7failure\x82\xa4code\xabUNAVAILABLE\xa7message"
            b"\xd9BRequest timeout expired after 1e-06 s in the queue of model 'sum'."
        ),
    ),
    "snoek:ticket:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa": (
        "tickets 1284",
        (
            b"\x01\x8b\xa5owner\xd9 e5bdf022f3f69e9433ab9cf5f11e777f\xa4form\x85\xa6inputs\x80\xa7o"
            b"utputs\x80\xaaparameters\x81\xb2binary_data_output\xc2\xa2id\xa0\xa5plain\xc2\xa4size"
            b"\xcd\x05\x04\xa7guessed\xc2\xa7receipt\xa0\xa8sequence\xd9/sequence:e5bdf022f3f69e943"
            b"3ab9cf5f11e777f/sum/7\xa5state\xa6queued\xa9takeovers\x00\xa8declined\xcb\x00\x00\x00"
            b"\x00\x00\x00\x00\x00\xa6result\xc0\xa7failure\xc0"
        ),
    ),
    "snoek:ticket:dddddddddddddddddddddddddddddddd": (
        "tickets 1284",
        (
            b"\x01\x8b\xa5owner\xd9 e5bdf022f3f69e9433ab9cf5f11e777f\xa4form\x85\xa6inputs\x80\xa7o"
            b"utputs\x80\xaaparameters\x81\xb2binary_data_output\xc2\xa2id\xa0\xa5plain\xc2\xa4size"
            b"\xcd\x05\x04\xa7guessed\xc2\xa7receipt\xd92receipt:e5bdf022f3f69e9433ab9cf5f11e777f/s"
            b"um/first\xa8sequence\xd9/sequence:e5bdf022f3f69e9433ab9cf5f11e777f/sum/7\xa5state\xa4"
            b"done\xa9takeovers\x00\xa8declined\xcb\x00\x00\x00\x00\x00\x00\x00\x00\xa6result\x84"
            b"\xaamodel_name\xa3sum\xadmodel_version\xa11\xa7outputs\x81\xa1y\x93\xa4FP32\x91\x01"
            b"\xc4\x04\x00\x00\xa0@\xa2id\xa0\xa7failure\xc0"
        ),
    ),
}


def test_a_server_opens_a_store_of_version_1(tmp_path, valkey):
    (tmp_path / "sum.onnx").write_bytes(MODEL)
    (tmp_path / "sum.toml").write_text('state = {s = "y"}')
    with redis.Redis.from_url(url := valkey.new_url()) as store:
        for key, (charge, record) in RECORDS.items():
            store.hset(key, mapping={"revision": "0123456789abcdef", "record": record})
            store.hset("snoek:charges", key, charge)
            store.hincrby("snoek:used", *charge.split())
        store.xgroup_create("snoek:duties", "replicas", mkstream=True)
        entry = store.xadd("snoek:duties", {"duty": (duty := f"ticket:{ACCEPTED}")})
        store.xreadgroup("replicas", "any", {"snoek:duties": ">"})
        store.hset("snoek:duty-ids", duty, entry)

        options = "--backend", "reference", "--takeover-seconds", "0.2", "--api-key", KEY
        with Server(tmp_path, *options, SNOEK_STORE=url) as server:
            server.http.headers["Authorization"] = f"Bearer {KEY}"
            first = {"sequence_start": True, "headers": {"Idempotency-Key": "first"}}
            done = submit(server, "sum", {"x": floats(5)}, sequence_id=7, **first)
            assert (done, data(fetch(server, done))) == (f"/v2/tickets/{DONE}", {"y": [5]})
            assert "timeout expired" in refusal(fetch(server, f"/v2/tickets/{FAILED}"), 503)
            assert data(fetch(server, f"/v2/tickets/{ACCEPTED}")) == {"y": [7]}
            last = post(server, "sum", "infer", {"x": floats(1)}, sequence_id=7, sequence_end=True)
            assert data(last) == {"y": [8]}
            until(lambda: store.xlen("snoek:duties") == 0)
            assert sum(map(int, store.hvals("snoek:used"))) == 1024  # the receipt


@pytest.mark.parametrize("key", RECORDS)
def test_version_1_is_written_byte_for_byte(key):
    kind, (_, record) = getattr(records, key.split(":")[1].title()), RECORDS[key]
    assert encode(decode(record, kind)) == record


@pytest.mark.parametrize("datatype", DataType)
def test_every_tensor_is_stored_exactly(datatype):
    rng = np.random.default_rng(0)
    for shape in [(), (0,), (2, 0, 3), (5,), (3, 4)]:
        numbers = rng.integers(0, 100, shape)
        if datatype is DataType.BYTES:
            strings = [rng.bytes(n) + b"\0" for n in np.ravel(numbers)]
            array = np.array(strings, object).reshape(shape)
        else:
            array = np.asarray(numbers).astype(datatype.numpy)
        stored = decode(encode(Sequence(state={"s": array.T})), Sequence).state["s"]
        assert (stored.dtype, stored.shape) == (array.dtype, array.T.shape)
        assert stored.tolist() == array.T.tolist()
