"""An array that may still be on its way, and may be borrowed."""

import asyncio
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Self
from weakref import WeakSet

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from snoek_engine.devices import Buffer, DeviceType, copy_of, device_of, load_cupy, on_host, write
from snoek_engine.operators import Array
from snoek_proto import InvalidInput, SnoekError

DLPACK_CUDA = 2
_changing = threading.RLock()  # a run's thread fills tensors in while their owners use them


class StaleTensor(SnoekError, RuntimeError):
    """A tensor was read after its lender took it back, or after it was released."""


class Loan:
    """What a worker or an allocator can take back. `on_keep` is called if the borrower keeps it."""

    def __init__(self, on_keep: Callable[[], None] | None = None) -> None:
        self.on_keep = on_keep
        self.tensors: WeakSet[Tensor] = WeakSet()

    def lend(self, tensor: "Tensor") -> "Tensor":
        self.tensors.add(tensor)
        tensor._loan = self
        return tensor

    def end(self, reason: str) -> None:
        for tensor in list(self.tensors):
            tensor._end(reason)


class _Pending(NamedTuple):
    run: Future[Any]
    pick: Callable[[Any], Array]  # from the run's result


class Tensor:
    def __init__(self, data: ArrayLike) -> None:
        """Wrap a numpy or CuPy array without copying it."""
        array: Any = data if device_of(data) is DeviceType.GPU else np.asarray(data)
        self._content: Array | _Pending | str = array  # text says why there is none
        self._buffer: Buffer | None = None
        self._loan: Loan | None = None

    @classmethod
    def from_dlpack(cls, source: Any) -> Self:
        """Share the memory of another library's tensor."""
        on_gpu = source.__dlpack_device__()[0] == DLPACK_CUDA
        return cls((load_cupy() if on_gpu else np).from_dlpack(source))

    @classmethod
    def later(cls, run: Future[Any], pick: Callable[[Any], Array]) -> Self:
        """The tensor that `pick` will take from the run's result."""
        tensor = cls(())
        tensor._content = _Pending(run, pick)
        run.add_done_callback(
            lambda _: tensor._settle()
        )  # or it would keep the run's other outputs
        return tensor

    @property
    def ready(self) -> bool:
        """Whether reading would not wait. That includes a run that failed."""
        content = self._valid()
        return not isinstance(content, _Pending) or content.run.done()

    @property
    def failed(self) -> bool:
        """Whether its run has ended in an error, which reading would raise."""
        content = self._valid()
        return (
            isinstance(content, _Pending) and content.run.done() and bool(content.run.exception())
        )

    def numpy(self, timeout: float | None = None) -> Array:
        """Wait for the values. They are copied only from a GPU. A failed run raises here."""
        values: Array = on_host(self.array(timeout))
        return values

    def array(self, timeout: float | None = None) -> Array:
        """The same, but where they are: on a GPU, as a CuPy array."""
        content = self._valid()
        if isinstance(content, _Pending):
            if error := content.run.exception(timeout):
                # Each raise would add its frames, and their inputs, to the one shared traceback.
                raise error.with_traceback(None) if isinstance(error, SnoekError) else error
            self._settle()
            return self.array()
        return content

    def wait(self, timeout: float | None = None) -> Self:
        self.array(timeout)
        return self

    def __await__(self) -> Generator[Any, None, Array]:
        if isinstance(content := self._valid(), _Pending):
            yield from asyncio.wrap_future(content.run).__await__()
        return self.numpy()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array().shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array().dtype

    @property
    def borrowed(self) -> bool:
        return self._loan is not None

    def take_ownership(self) -> Self:
        """Keep this tensor past its lender's next run, reset or end."""
        self._valid()
        loan = self._loan
        if loan is not None and loan.on_keep is not None:
            loan.on_keep()
            for sharer in loan.tensors:  # views of the memory that is now ours
                sharer._loan = None
            loan.tensors.clear()
        elif loan is not None:
            self._replace(self.deep_copy()._content, None)
        return self

    def deep_copy(self) -> "Tensor":
        """An owned tensor that shares nothing with this one. It does not wait."""
        if isinstance(content := self._valid(), _Pending):
            return Tensor.later(content.run, lambda result: copy_of(content.pick(result)))
        return Tensor(copy_of(content))

    def reshape(self, shape: Sequence[int]) -> "Tensor":
        """A view of the same memory, borrowed if this tensor is."""
        view = Tensor(self.array().reshape(shape))
        view._buffer = self._buffer
        return view if self._loan is None else self._loan.lend(view)

    def release(self) -> None:
        """Give the memory up now. Arrays that were taken from the tensor stay valid."""
        self._end("This tensor was released.")

    @property
    def device(self) -> DeviceType:
        return device_of(self.array())

    @property
    def buffer(self) -> Buffer | None:
        """The buffer that the tensor was uploaded or attached to."""
        return self._buffer

    def upload_to_device(self, target: Buffer | DeviceType | str) -> Self:
        """Write the tensor's values to a buffer, or to a new one on a device, and live there."""
        values = self.array()
        buffer = target if isinstance(target, Buffer) else Buffer(values.nbytes, target)
        write(buffer.view(values.shape, values.dtype), values)
        return self.attach_to_device(buffer)

    def attach_to_device(self, buffer: Buffer) -> Self:
        """Take the buffer's bytes as the tensor's values, with no copy."""
        self._replace(buffer.view(self.shape, self.dtype), buffer)
        return self

    def detach_from_device(self) -> Buffer | None:
        """Copy the values to the host and leave the buffer. It is freed if nobody keeps it."""
        values, buffer = self.array(), self._buffer
        if device_of(values) is DeviceType.GPU:
            self._replace(on_host(values), None)
        elif buffer is not None:
            self._replace(values.copy(), None)
        return buffer

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.array().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.array().__dlpack_device__()

    def __repr__(self) -> str:
        if not isinstance(self._content, _Pending | str):
            return f"Tensor({self._content!r})"
        return f"Tensor(<{'stale' if isinstance(self._content, str) else 'no values yet'}>)"

    def _settle(self) -> None:
        content = self._content
        if isinstance(content, _Pending) and content.run.exception() is None:
            array = content.pick(content.run.result())
            with _changing:
                if self._content is content:  # else it went stale, or another thread was first
                    self._content = array

    def _valid(self) -> Array | _Pending:
        if isinstance(content := self._content, str):
            raise StaleTensor(content)
        return content

    def _replace(self, content: Array | _Pending | str, buffer: Buffer | None) -> None:
        if self._loan is not None:
            self._loan.tensors.discard(self)
        with _changing:
            self._content, self._buffer, self._loan = content, buffer, None

    def _end(self, reason: str) -> None:
        self._replace(reason, None)


def as_array(name: str, value: Any) -> Array:
    """An input, on the host."""
    if not hasattr(value, "__array__"):
        raise InvalidInput(f"Input {name!r} needs a numpy array or a Tensor, got {type(value)}.")
    return np.asarray(on_host(value))


def snapshot(name: str, value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        value = Tensor(value if device_of(value) is DeviceType.GPU else as_array(name, value))
    copy: Tensor = value.deep_copy()
    return copy
