"""Refuse any field of these manifests that KServe's own models lack. Runs in its environment."""

import re
import sys
from pathlib import Path

import kserve.models
import kubernetes.client
import yaml


def check(value, kind, place):
    if listed := re.fullmatch(r"list\[(.*)\]", kind):
        for item in value:
            check(item, listed[1], place)
    elif kind in ("str", "bool", "int"):
        assert type(value).__name__ == kind, f"{place} needs a {kind}"
    elif model := getattr(kserve.models, kind, None) or getattr(kubernetes.client, kind, None):
        kinds = {model.attribute_map[name]: kind for name, kind in model.openapi_types.items()}
        for name, item in value.items():
            assert name in kinds, f"{place} has no {name}"
            check(item, kinds[name], f"{place}.{name}")


for path in sys.argv[1:]:
    manifest = yaml.safe_load(Path(path).read_text())
    kind = manifest["apiVersion"].removeprefix("serving.kserve.io/").capitalize() + manifest["kind"]
    assert hasattr(kserve.models, kind), kind
    check(manifest, kind, manifest["kind"])
