"""From a model's files to a warm pool of workers."""

import hashlib

from snoek_engine import BatchingPool, Model, load_model
from snoek_engine.loading.memories import Memory, problem_with
from snoek_server.backends import Hardware
from snoek_server.discovery import ModelFile
from snoek_server.media.loading import load_media, read_labels
from snoek_server.model_settings import ModelSettings, read_model_settings
from snoek_server.repository.served import ServedModel
from snoek_server.settings import InvalidSettings


def load(file: ModelFile, hardware: Hardware) -> ServedModel:
    """Blocks."""
    settings, model = read_model_settings(file.path), load_model(file.path)
    state = _state_of(model, settings, file)
    media = load_media(file.side_file, model, settings.text, settings.image)
    backend, config, size, reason = hardware.place(model)
    pool = BatchingPool(
        model,
        backend,
        config,
        size=size,
        batching=settings.batching,
        max_rows=settings.max_batch_size,
    )
    pool.warm_up()
    return ServedModel(
        name=file.name,
        version=str(file.version),
        file=file,
        inputs=model.inputs,
        outputs=model.outputs,
        pool=pool,
        settings=settings,
        labels={**read_labels(file.side_file, model.outputs), **model.labels},
        state=state,
        identity=hashlib.sha256(file.path.read_bytes()).hexdigest() if state else "",
        backend_reason=reason,
        media=media,
    )


def _state_of(model: Model, settings: ModelSettings, file: ModelFile) -> dict[str, str]:
    for pair in map(Memory._make, settings.state.items()):
        if problem := problem_with(pair, model.inputs, model.outputs):
            raise InvalidSettings(
                f"The settings of {file.path} feed the state {pair.input!r} from "
                f"{pair.output!r}, but {problem}."
            )
    return dict(model.memories) | settings.state
