"""The names of classes that a model's settings give."""

from snoek_proto import TensorInfo, TensorsInfo
from snoek_proto import messages as pb
from snoek_server.files.discovery import ModelFile
from snoek_server.files.model_files import is_inside
from snoek_server.files.model_settings import Classes, ModelSettings
from snoek_server.files.saved_files import read_text
from snoek_server.settings import InvalidSettings


def labels_of(
    file: ModelFile, settings: ModelSettings, outputs: TensorsInfo, config: pb.ModelConfig | None
) -> dict[str, list[str]]:
    """By output. Triton takes any number, and leaves a class past the last label unnamed."""
    if not isinstance(given := settings.labels, dict):
        if len(outputs) != 1:
            raise InvalidSettings(f"Under [labels], say which of {outputs.names} they are for.")
        given = {outputs.names[0]: given}
    labels = {}
    for output, classes in given.items():
        if output not in outputs:
            raise InvalidSettings(
                f"There are labels for {output!r}; the outputs are {outputs.names}."
            )
        names = _read(file, classes)
        unbatched = bool(config and config.output and not config.max_batch_size)
        count = _classes(outputs[output], whole=unbatched) or len(names)
        if count != len(names) and config is None:
            raise InvalidSettings(
                f"There are {len(names)} labels for the {count} classes of {output!r}."
            )
        labels[output] = (names + [""] * count)[:count]
    return labels


def _read(file: ModelFile, classes: Classes) -> list[str]:
    if not isinstance(classes, str):
        return classes
    if not is_inside(classes) or (path := file.side_file(classes)) is None:
        raise InvalidSettings(f"The file of labels {classes!r} is not in the model's folder.")
    return [line.strip() for line in read_text(path).rstrip().split("\n")]


def _classes(output: TensorInfo, *, whole: bool) -> int | None:
    """As classification counts them: the `whole`, or all but the first of several axes."""
    shape, count = output.shape or (None,), 1
    for size in shape if whole else shape[1:] or shape:
        if not isinstance(size, int):
            return None
        count *= size
    return count
