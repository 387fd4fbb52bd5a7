"""Which models are served now."""

from collections.abc import Iterable

from snoek_proto import NotFound, Unavailable
from snoek_server.backends import Hardware
from snoek_server.discovery import ModelFile
from snoek_server.repository import loading
from snoek_server.repository.served import ServedModel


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
        served = loading.load(file, self._hardware)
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
