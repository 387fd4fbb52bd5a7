"""Where translations are declared. As with an operator, the signature is the schema.

A translation takes a Writer, the node's inputs as values and its attributes as keywords, and
returns a value for each output. It raises ValueError for whatever it cannot do exactly.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir
from pydantic import ConfigDict, TypeAdapter, ValidationError

from snoek_engine.operators.registry import snake_case

Function = TypeVar("Function", bound=Callable[..., Any])

ML, MICROSOFT = "ai.onnx.ml", "com.microsoft"
NEWEST = {ML: 5, MICROSOFT: 1}
_STRICT = ConfigDict(strict=True, arbitrary_types_allowed=True)


@dataclass(frozen=True)
class Translation:
    function: Callable[..., Any]
    until: int | None  # the opset in which the standard takes the name over

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())[1:]

    @cached_property
    def _attributes(self) -> dict[str, TypeAdapter[Any]]:
        named = (p for p in self._parameters if p.kind is p.KEYWORD_ONLY)
        return {p.name: TypeAdapter(p.annotation, config=_STRICT) for p in named}

    def problems(self, node: ir.Node) -> Iterator[str]:
        given = keywords(node)
        takes_any = any(p.kind is p.VAR_KEYWORD for p in self._parameters)
        for name, value in zip(node.attributes, given.values(), strict=False):
            if (adapter := self._attributes.get(snake_case(name))) is not None:
                try:
                    adapter.validate_python(value)
                except ValidationError as error:
                    first = error.errors()[0]
                    wanted = first["msg"].replace("Input", "it", 1)
                    yield f"attribute {name}={first['input']!r:.40} is not supported; {wanted}"
            elif not takes_any:
                yield f"attribute {name} is not supported"
        inputs = iter(enumerate(node.inputs))
        for p in self._parameters:
            required = p.default is p.empty
            if p.kind is p.KEYWORD_ONLY and required and p.name not in given:
                yield f"attribute {p.name} is missing"
            elif p.kind is p.POSITIONAL_ONLY:
                _, value = next(inputs, (0, None))
                if value is None and p.annotation is ir.Value:
                    yield f"input {p.name} is required"
            elif p.kind is p.VAR_POSITIONAL:
                yield from (
                    f"input {i} is required"
                    for i, value in inputs
                    if value is None and p.annotation is ir.Value
                )
        yield from (f"input {i} is not supported" for i, value in inputs if value is not None)

    def inputs(self, node: ir.Node) -> list[ir.Value | None]:
        """The node's inputs, with None for those left out at the end."""
        count = sum(p.kind is p.POSITIONAL_ONLY for p in self._parameters)
        return [*node.inputs, *[None] * (count - len(node.inputs))]


TRANSLATIONS: dict[tuple[str, str], Translation] = {}


def translates(domain: str, name: str, until: int | None = None) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        TRANSLATIONS[domain, name] = Translation(function, until)
        return function

    return register


def translation(node: ir.Node) -> Translation | None:
    found = TRANSLATIONS.get((node.domain, node.op_type))
    if found is not None and found.until is not None and (node.version or 0) >= found.until:
        return None
    return found


def keywords(node: ir.Node) -> dict[str, Any]:
    return {snake_case(name): _plain(a.value) for name, a in node.attributes.items()}


def _plain(value: Any) -> Any:
    """Text that is not UTF-8 stays bytes, and is refused for its type."""
    if isinstance(value, ir.StringTensor):
        with suppress(UnicodeDecodeError):
            return np.array([text.decode() for text in value.string_data()], object)
        return tuple(value.string_data())
    return value.numpy() if isinstance(value, ir.Tensor) else value
