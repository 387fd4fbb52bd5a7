"""Writes operators.md, beside this file, from the engine's own registry."""

from pathlib import Path

import onnx

from snoek_engine.loading.functions import FUNCTIONS
from snoek_engine.loading.support import OPSETS
from snoek_engine.operators.registry import OPERATORS

INTRODUCTION = """\
# Operators

<!-- Written by list_operators.py. -->

Snoek runs {supported} of the {total} operators of ONNX's default domain,
in opsets {first} to {last}.
It does not run {missing}.
[Models](models.md#what-is-refused) lists the attribute values that are refused.

An operator marked * runs on the host, whatever the backend.

| Family | Operators |
|---|---|
"""


def page() -> str:
    families = {"Loaded as a weight": ["Constant"], "Replaced by the standard's body": [*FUNCTIONS]}
    for (domain, name), (newest, *_) in OPERATORS.items():
        if not domain:
            family = newest.function.__module__.rpartition(".")[2].capitalize()
            families.setdefault(family, []).append(name + "\\*" * newest.host)
    supported = {name.removesuffix("\\*") for names in families.values() for name in names}
    standard = {
        schema.name
        for schema in onnx.defs.get_all_schemas_with_history()
        if not schema.domain and schema.since_version <= OPSETS[-1]
    }
    rows = (f"| {name} | {', '.join(sorted(families[name]))} |\n" for name in sorted(families))
    return INTRODUCTION.format(
        supported=len(supported & standard),
        total=len(standard),
        first=OPSETS[0],
        last=OPSETS[-1],
        missing=", ".join(sorted(standard - supported)),
    ) + "".join(rows)


if __name__ == "__main__":
    Path(__file__).with_name("operators.md").write_text(page())
