"""transformers' image processors: what each assumes where its file is silent."""

import re
from dataclasses import dataclass
from typing import Any

from snoek_proto import InvalidModel
from snoek_server.media.settings import ImageSettings
from snoek_server.media.side_files import Find, read, validated

FILE = "preprocessor_config.json"
JOINT_FILE = "processor_config.json"  # where transformers 5 saves it for text and images at once

_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_OPENAI = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
_BICUBIC = {"resample": 3}
_CROP = {"do_center_crop": True, "crop_size": 224}
_CLIP = {"size": 224, **_CROP, **_BICUBIC, **_OPENAI}
_MOBILE_NET = {"size": 256, **_CROP, **_HALVES}

DEFAULTS: dict[str, dict[str, Any]] = {
    "Beit": {"size": 224, "crop_size": 224, **_BICUBIC, **_HALVES},
    "Bit": _CLIP,
    "Blip": {"size": 384, **_BICUBIC, **_OPENAI},
    "CLIP": _CLIP,
    "ChineseCLIP": _CLIP,
    "ConvNext": {"size": 384, "crop_pct": 0.875, **_BICUBIC, **_HALVES},
    "DeiT": {"size": 256, **_CROP, **_BICUBIC, **_HALVES},
    "Detr": {"size": {"shortest_edge": 800, "longest_edge": 1333}, **_IMAGENET},
    "MobileNetV1": _MOBILE_NET,
    "MobileNetV2": _MOBILE_NET,
    "Segformer": {"size": 512, **_IMAGENET},
    "Siglip": {"size": {"height": 224, "width": 224}, **_BICUBIC, **_HALVES},
    "ViT": {"size": 224, **_HALVES},
}
# To these, a size that is one number is the shortest edge. To the others it is a square's side.
_BY_EDGE = {
    "Bit",
    "CLIP",
    "ChineseCLIP",
    "ConvNext",
    "Detr",
    "MobileNetV1",
    "MobileNetV2",
    "Siglip",
}
# For a file that names no processor, by the `model_type` in config.json.
_BY_MODEL = {
    **{name.lower(): name for name in DEFAULTS},
    **dict.fromkeys(["convnextv2", "cvt", "regnet", "resnet"], "ConvNext"),
    **dict.fromkeys(["swin", "swinv2", "vit_mae", "vit_msn"], "ViT"),
    "dinov2": "Bit",
    "mobilenet_v1": "MobileNetV1",
    "mobilenet_v2": "MobileNetV2",
}
# Every processor means the same by these.
_COMMON = {"resample", "do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std"}
# They bear on training or on Python's types, or ask for what we always do.
_IGNORED = {
    "data_format",
    "do_convert_annotations",
    "do_convert_rgb",
    "do_reduce_labels",
    "feature_extractor_type",
    "format",
    "processor_class",
    "reduce_labels",
    "return_tensors",
}


@dataclass
class _Joint:
    image_processor: dict[str, Any] | None = None


def _saved(find: Find) -> dict[str, Any] | None:
    joint = read(find, JOINT_FILE, _Joint) or _Joint()
    return joint.image_processor or read(find, FILE, dict[str, Any])


def read_image_settings(find: Find, table: ImageSettings | None) -> ImageSettings:
    """The processor's defaults, under its file, under the table of `model.toml`."""
    file = _saved(find)
    if file is None and table is None:
        raise InvalidModel(f"There is no {FILE} beside the model, and no [image] in model.toml.")
    file, ours = file or {}, table.model_dump(exclude_unset=True) if table else {}
    named = ours.get("image_processor_type") or _processor_of(find, file)
    kind = re.sub(r"(ImageProcessor(Fast|Pil)?|FeatureExtractor)$", "", named)
    if kind and kind not in DEFAULTS:
        if "size" not in ours or "image_processor_type" in ours:
            raise InvalidModel(
                f"Snoek does not know the image processor {named!r}. "
                "Give its size and its other steps under [image] in model.toml."
            )
        kind, file = "", {key: value for key, value in file.items() if key in _COMMON}

    if kind == "Detr":
        file.pop("do_pad", None)  # to the largest in a batch, and each image here is its own
        if isinstance(file.get("size"), int):
            longest = file.pop("max_size", None) or 1333
            file["size"] = {"shortest_edge": file["size"], "longest_edge": longest}
    elif kind and kind != "ConvNext":
        file.pop("crop_pct", None)  # transformers ignores it too
    square = file.pop("default_to_square", None)
    known = ImageSettings.model_fields
    theirs = {
        key: value
        for key, value in file.items()
        if value is not None and (key in known or (value is not False and not _is_ignored(key)))
    }
    named_defaults = {"do_center_crop": False, **DEFAULTS[kind]} if kind else {}
    merged = named_defaults | theirs | ours | {"image_processor_type": kind}
    if square is None:
        square = kind not in _BY_EDGE if kind else not merged.keys() & {"crop_size", "crop_pct"}
    if isinstance(merged.get("size"), int) and not square:
        merged["size"] = {"shortest_edge": merged["size"]}
    return validated(merged, ImageSettings, FILE)


def _processor_of(find: Find, file: dict[str, Any]) -> str:
    if named := file.get("image_processor_type") or file.get("feature_extractor_type"):
        return str(named)
    model_type = (read(find, "config.json", dict[str, Any]) or {}).get("model_type") if file else ""
    return _BY_MODEL.get(str(model_type), str(model_type or ""))


def _is_ignored(key: str) -> bool:
    return key in _IGNORED or key.startswith("_")
