"""What the peers share. Each has an environment of its own, and its settings in variables."""

import os

import numpy as np
import onnxruntime

MODEL, SCRATCH = os.environ["PEER_MODEL"], os.environ["PEER_SCRATCH"]
HTTP_PORT, GRPC_PORT = int(os.environ["PEER_HTTP_PORT"]), int(os.environ["PEER_GRPC_PORT"])
MAX_BATCH = int(os.environ["PEER_MAX_BATCH"])  # 1 turns batching off

Tensors = dict[str, np.ndarray]


class Model:
    """A model of float32 rows, in ONNX Runtime on one thread."""

    def __init__(self) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(MODEL, options, ["CPUExecutionProvider"])
        self._outputs = [output.name for output in self.session.get_outputs()]

    def run(self, feed: Tensors) -> Tensors:
        return dict(zip(self._outputs, self.session.run(None, feed), strict=True))

    def run_all(self, feeds: list[Tensors]) -> list[Tensors]:
        """Each feed has one row."""
        if len(feeds) == 1:
            return [self.run(feeds[0])]
        results = self.run({key: np.concatenate([x[key] for x in feeds]) for key in feeds[0]})
        return [{key: x[i : i + 1] for key, x in results.items()} for i in range(len(feeds))]


def arrays(lists: dict[str, list]) -> Tensors:
    return {name: np.asarray(values, np.float32) for name, values in lists.items()}
