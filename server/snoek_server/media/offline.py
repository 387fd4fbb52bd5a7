"""Text and images for the commands that need no server."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from snoek_engine import BackendType, BatchingPool, Model, WorkerConfig, create_worker
from snoek_proto import InvalidInput
from snoek_proto.inference import Array
from snoek_proto.media import MEDIA_INPUTS
from snoek_server.files.discovery import ModelFile
from snoek_server.files.model_settings import read_model_settings
from snoek_server.media.front import Media
from snoek_server.media.loading import load_media, read_labels
from snoek_server.media.running import Outputs, Unfinished, run_together
from snoek_server.parameters import Options

Labels = dict[str, list[str]]


def media_beside(path: Path, model: Model) -> tuple[Media, Labels]:
    file = ModelFile(path.stem, 1, path)
    find, settings = file.side_file, read_model_settings(file)
    return load_media(find, model, settings.text, settings.image), read_labels(find, model.outputs)


def run_once(
    path: Path,
    model: Model,
    backend: BackendType,
    inputs: Mapping[str, Array],
    options: Options,
    only: Sequence[str],
) -> tuple[Outputs, Labels]:
    """Texts and images get what a server would give them."""
    media, labels = (Media(), {}) if MEDIA_INPUTS.isdisjoint(inputs) else media_beside(path, model)
    offered = model.outputs.names + [info.name for info in media.added.values()]
    if unknown := set(only) - set(offered):
        raise InvalidInput(f"Unknown output {min(unknown)!r}; the outputs are {offered}.")
    if (request := media.request(inputs, model.inputs, only, options, joins=False)) is None:
        with create_worker(model, backend, WorkerConfig(seed=options.seed)) as worker:
            outputs = worker.execute_and_wait(inputs)
        return {name: outputs[name] for name in only or outputs}, labels
    with BatchingPool(model, backend) as pool:
        (outcome,) = run_together(media, pool, [request])
        while isinstance(outcome, Unfinished):
            (outcome,) = run_together(media, pool, [outcome.rest])
    if isinstance(outcome, Exception):
        raise outcome
    return outcome, labels
