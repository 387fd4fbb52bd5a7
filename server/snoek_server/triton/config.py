"""Read a config.pbtxt, and say what it means in our settings."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from snoek_proto import messages as pb
from snoek_server.files.saved_files import read_text
from snoek_server.settings import InvalidSettings

FILE_NAME = "config.pbtxt"

_ONNX = {"platform": ("", "onnxruntime_onnx", "onnx_onnxv1"), "backend": ("", "onnxruntime")}

# Comments and strings come first, so that the words in them are passed over.
_WORD = re.compile(
    r"""\#.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
    r"|\b(?P<field>[a-z]\w*)(?=\s*[:{\[<])|\b(?P<constant>[a-z]\w*)",
    re.IGNORECASE,
)

# To ignore any of these would answer another question than Triton does.
_REFUSED = (
    "ensemble_scheduling",
    "runtime",
    "cc_model_filenames",
    "batch_input",
    "batch_output",
    "model_operations.op_library_filename",
    "model_repository_agents.agents",
    "model_transaction_policy.decoupled",
    "input.optional",
    "input.allow_ragged_batch",
    "input.is_shape_tensor",
    "input.is_non_linear_format_io",
    "output.is_shape_tensor",
    "output.is_non_linear_format_io",
    "sequence_batching.control_input",
    "sequence_batching.iterative_sequence",
    "sequence_batching.state.initial_state.data_file",
)


def parse(path: Path) -> pb.ModelConfig:
    try:
        return text_format.Parse(_WORD.sub(_in_its_case, read_text(path)), pb.ModelConfig())
    except (ValueError, text_format.ParseError) as error:
        raise InvalidSettings(f"Cannot read {path}: {str(error).rstrip('.')}.") from None


def _in_its_case(word: re.Match[str]) -> str:
    """The schema's fields are in lower case, and its constants in upper."""
    if word["field"] or word[0].lower() in ("true", "false", "t", "f"):
        return word[0].lower()
    return word[0].upper() if word["constant"] else word[0]


def read(path: Path) -> pb.ModelConfig:
    """Refuses what Snoek cannot honour."""
    config = parse(path)
    if problems := list(problems_of(config)):
        raise InvalidSettings(f"{path}: Snoek does not support {', '.join(problems)}.")
    return config


def problems_of(config: pb.ModelConfig) -> Iterator[str]:
    on_openvino = ["openvino"] * config.default_model_filename.lower().endswith(".onnx")
    for field, accepted in _ONNX.items():
        if (value := getattr(config, field)).lower() not in (*accepted, *on_openvino):
            yield f"{field} {value!r}"
    used = set(_fields(config))
    yield from (field for field in _REFUSED if field in used)
    if config.max_batch_size < 0:
        yield "a negative max_batch_size"
    if any(-1 in state.dims for state in config.sequence_batching.state):
        yield "-1 in sequence_batching.state.dims"


def _fields(message: Any, prefix: str = "") -> Iterator[str]:
    """The dotted names of all that is set."""
    for field, value in message.ListFields():
        yield prefix + field.name
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for inner in [value] if field.has_presence else value:
                yield from _fields(inner, f"{prefix}{field.name}.")


def settings_of(config: pb.ModelConfig) -> dict[str, Any]:
    """In the keys of a model.toml."""
    batching, sequences = config.dynamic_batching, config.sequence_batching
    queue, policy = batching.default_queue_policy, config.version_policy
    groups = [group for group in config.instance_group if not group.passive]
    on_cpu = {group.kind for group in groups} == {pb.ModelInstanceGroup.KIND_CPU}
    delay = max(
        x.max_queue_delay_microseconds for x in (batching, sequences.direct, sequences.oldest)
    )
    refuses_late = queue.timeout_action == queue.REJECT
    settings = {
        "versions": "all"
        if policy.HasField("all")
        else list(policy.specific.versions) or policy.latest.num_versions or 1,
        "backend": "cpu" if on_cpu else None,
        "workers": sum(group.count or 1 for group in groups),
        "max_batch_size": config.max_batch_size,
        "window_ms": delay / 1e3,
        "priority": batching.default_priority_level,
        "timeout_ms": queue.default_timeout_microseconds / 1e3 * refuses_late,
        "max_queue_size": queue.max_queue_size,
        "state": {state.input_name: state.output_name for state in sequences.state},
        "labels": {x.name: x.label_filename for x in config.output if x.label_filename},
    }
    return {key: value for key, value in settings.items() if value}  # 0 is protobuf's "not said"


def describe(message: Any) -> dict[str, Any]:
    """As Triton's JSON has it. protobuf's own would put every size in quotes."""

    def plain(field: Any, value: Any) -> Any:
        if field.message_type:
            return describe(value)
        return field.enum_type.values_by_number[value].name if field.enum_type else value

    described: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            entry = field.message_type.fields_by_name["value"]
            described[field.name] = {key: plain(entry, value[key]) for key in value}
        elif hasattr(value, "extend"):
            described[field.name] = [plain(field, item) for item in value]
        elif not field.has_presence or message.HasField(field.name):
            described[field.name] = plain(field, value)
    return described
