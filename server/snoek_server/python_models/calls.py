"""Python models' calls to other models, from their threads to the event loop."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from snoek_proto import DeadlineExceeded, SnoekError, TensorsInfo
from snoek_proto.inference import InferReply, InferRequest


class Calls:
    """It knows who waits for whom, across all requests: two can close a circle between them."""

    def __init__(
        self,
        inputs_of: Callable[[str, str], Awaitable[TensorsInfo]],
        infer: Callable[[str, str, InferRequest], Awaitable[InferReply]],
    ) -> None:
        self._inputs_of, self._infer = inputs_of, infer
        self._waits: Counter[tuple[str, str]] = Counter()  # of a caller for a model

    def answer(
        self, loop: asyncio.AbstractEventLoop, caller: str, kind: str, question: Any, seconds: float
    ) -> Any:
        """Blocks."""
        work = self._types(*question) if kind == "types" else self._call(caller, *question)
        future = asyncio.run_coroutine_threadsafe(work, loop)
        try:
            return future.result(max(seconds, 0))
        except TimeoutError as error:
            raise error if future.done() else DeadlineExceeded("Its time is up.") from None
        finally:
            future.cancel()

    async def _types(self, name: str, version: str) -> Any:
        return {x.name: x.datatype.numpy for x in await self._inputs_of(name, version)}

    async def _call(
        self, caller: str, name: str, version: str, inputs: Any, outputs: list[str], options: Any
    ) -> Any:
        if circle := self._way(name, caller):
            raise SnoekError(
                f"Models may not call each other in a circle: {' -> '.join([caller, *circle])}."
            )
        request = InferRequest(inputs, {output: {} for output in outputs}, options)
        self._waits[caller, name] += 1
        try:
            return dict((await self._infer(name, version, request)).outputs)
        finally:
            self._waits -= Counter([(caller, name)])

    def _way(self, start: str, end: str) -> list[str]:
        """How `start` waits for `end`, if it does."""
        if start == end:
            return [end]
        ways = (self._way(model, end) for caller, model in self._waits if caller == start)
        return next(([start, *way] for way in ways if way), [])
