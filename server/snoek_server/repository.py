"""The models that a server offers, from their files to warm pools of workers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from snoek_engine import BatchingPool, Model, load_model
from snoek_engine.loading.memories import Memory, problem_with
from snoek_proto import NotFound, TensorsInfo, Unavailable
from snoek_proto.inference import CLASSES, Array, InferReply, InferRequest
from snoek_server.backends import Hardware
from snoek_server.classification import classes_wanted, classify
from snoek_server.discovery import ModelFile
from snoek_server.model_settings import ModelSettings, read_model_settings
from snoek_server.settings import InvalidSettings


@dataclass(frozen=True, eq=False)
class ServedModel:
    name: str
    version: str
    inputs: TensorsInfo
    outputs: TensorsInfo
    pool: BatchingPool
    settings: ModelSettings
    state: Mapping[str, str]  # from each input that a sequence supplies to the output that feeds it
    backend_reason: str

    def reply(self, request: InferRequest, results: Mapping[str, Array]) -> InferReply:
        if not request.outputs:
            return InferReply(self.name, self.version, results, request.id)
        outputs = {}
        for name, wishes in request.outputs.items():
            outputs[name] = results[name]
            if CLASSES in wishes and (count := classes_wanted(self.outputs[name], wishes)):
                labels = self.pool.model.labels.get(name, ())
                outputs[name] = classify(name, results[name], count, labels)
        return InferReply(self.name, self.version, outputs, request.id)


class Repository:
    def __init__(self, files: Iterable[ModelFile], hardware: Hardware) -> None:
        self.files = sorted(files)
        self._hardware = hardware
        # By name, then by rising version. None stands for a model that is not warm yet.
        self._models: dict[str, dict[str, ServedModel | None]] = {}
        for file in self.files:
            self._models.setdefault(file.name, {})[str(file.version)] = None

    @property
    def ready(self) -> bool:
        return all(all(versions.values()) for versions in self._models.values())

    def load(self, file: ModelFile) -> ServedModel:
        """Load and warm one of the files, and then offer it. Blocks."""
        settings, model = read_model_settings(file.path), load_model(file.path)
        state = _state_of(model, settings, file)
        backend, config, size, reason = self._hardware.place(model)
        pool = BatchingPool(
            model,
            backend,
            config,
            size=size,
            batching=settings.batching,
            max_rows=settings.max_batch_size,
        )
        pool.warm_up()
        contracts = model.inputs, model.outputs
        served = ServedModel(
            file.name, str(file.version), *contracts, pool, settings, state, reason
        )
        self._models[served.name][served.version] = served
        return served

    def versions(self, name: str) -> list[str]:
        if name not in self._models:
            # Triton's users match on the first four words.
            raise NotFound(
                f"Request for unknown model {name!r}; the models are {list(self._models)}."
            )
        return list(self._models[name])

    def get(self, name: str, version: str = "") -> ServedModel:
        """Look a model up. No version means the highest."""
        versions = self.versions(name)
        version = version or versions[-1]
        if version not in versions:
            raise NotFound(
                f"Request for unknown model version {version!r} of {name!r}; "
                f"the versions are {versions}."
            )
        model = self._models[name][version]
        if model is None:
            raise Unavailable(f"Model {name!r} is still loading.")
        return model

    def loaded(self) -> list[ServedModel]:
        return [x for versions in self._models.values() for x in versions.values() if x]

    def close(self) -> None:
        for model in self.loaded():
            model.pool.close()


def _state_of(model: Model, settings: ModelSettings, file: ModelFile) -> dict[str, str]:
    for pair in map(Memory._make, settings.state.items()):
        if problem := problem_with(pair, model.inputs, model.outputs):
            raise InvalidSettings(
                f"The settings of {file.path} feed the state {pair.input!r} from "
                f"{pair.output!r}, but {problem}."
            )
    return dict(model.memories) | settings.state
