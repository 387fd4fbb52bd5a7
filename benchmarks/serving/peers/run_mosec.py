"""Mosec, with orjson."""

import sys

import mosec
import orjson
import peer


class Inference(mosec.Worker):
    def __init__(self) -> None:
        super().__init__()
        model = peer.Model()
        self._run = model.run_all if peer.MAX_BATCH > 1 else model.run

    def deserialize(self, data):
        return peer.arrays(orjson.loads(data))

    def forward(self, data):
        return self._run(data)

    def serialize(self, data):
        return orjson.dumps(data, option=orjson.OPT_SERIALIZE_NUMPY)


if __name__ == "__main__":
    sys.argv[1:] = ["--address=127.0.0.1", f"--port={peer.HTTP_PORT}", "--log-level=warning"]
    server = mosec.Server()
    # 1 ms is the shortest wait that it takes; 0 means 10.
    server.append_worker(
        Inference, max_batch_size=peer.MAX_BATCH, max_wait_time=1, route="/predict"
    )
    server.run()
