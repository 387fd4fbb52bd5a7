"""Many requests for one model: sent ahead, and answered in order."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Iterable
from typing import Any

from snoek_client.channel import Attempt
from snoek_client.connection import Connection
from snoek_client.request import Request, Target
from snoek_client.waiting import Deadline
from snoek_proto import InvalidInput
from snoek_proto.conversion import Inputs, convert
from snoek_proto.inference import MAX_REQUEST_BYTES, Array


async def pipeline(
    connection: Connection,
    target: Target,
    source: Iterable[Inputs] | AsyncIterable[Inputs],
    concurrency: int,
    timeout: float | None,
) -> AsyncGenerator[dict[str, Array]]:
    if concurrency < 1:
        raise InvalidInput(f"'concurrency' needs to be 1 or more, got {concurrency}.")
    types = await connection.input_types(*target[:2], connection.deadline(timeout))
    items: Any = aiter(source) if isinstance(source, AsyncIterable) else iter(source)
    is_async = isinstance(source, AsyncIterable)
    start = connection.channel.infer
    ahead: deque[tuple[Request, Deadline, Attempt]] = deque()
    size = 0
    end: Exception | None = None  # what stopped the source; earlier items are answered first
    try:
        while end is None or ahead:
            if end is None and len(ahead) < concurrency and size < MAX_REQUEST_BYTES:
                try:
                    inputs = await anext(items) if is_async else next(items)
                    request = Request(target, convert(inputs, types))
                    request.detach()  # a source may fill the same array again
                    deadline = connection.deadline(timeout)
                    ahead.append((request, deadline, start(request, deadline)))
                    size += request.size
                except Exception as error:
                    end = error
            else:
                request, deadline, attempt = ahead.popleft()
                size -= request.size
                outputs, _ = await connection.persist(start, request, deadline, begun=attempt)
                yield outputs
    finally:
        for *_, (_, withdraw) in ahead:
            withdraw()
    if not isinstance(end, StopIteration | StopAsyncIteration):
        raise end
