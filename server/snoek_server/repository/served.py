"""One version of a model, loaded and warm."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from snoek_engine import BatchingPool
from snoek_proto import TensorsInfo
from snoek_proto.inference import CLASSES, Array, InferReply, InferRequest
from snoek_server.classification import classes_wanted, classify
from snoek_server.discovery import ModelFile
from snoek_server.model_settings import ModelSettings


@dataclass(frozen=True, eq=False)
class ServedModel:
    """It never changes: a reload makes another. Whoever still holds this one can still use it."""

    name: str
    version: str
    file: ModelFile
    inputs: TensorsInfo
    outputs: TensorsInfo
    pool: BatchingPool
    settings: ModelSettings
    labels: Mapping[str, Sequence[int | str]]  # by output
    state: Mapping[str, str]  # from each input that a sequence supplies to the output that feeds it
    identity: str  # of a model with state: equal on every replica that has the same file
    backend_reason: str

    def reply(self, request: InferRequest, results: Mapping[str, Array]) -> InferReply:
        if not request.outputs:
            return InferReply(self.name, self.version, results, request.id)
        outputs = {}
        for name, wishes in request.outputs.items():
            outputs[name] = results[name]
            if CLASSES in wishes and (count := classes_wanted(self.outputs[name], wishes)):
                outputs[name] = classify(name, results[name], count, self.labels.get(name, ()))
        return InferReply(self.name, self.version, outputs, request.id)
