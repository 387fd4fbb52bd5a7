"""Tensors, buffers and the allocator."""

import numpy as np
import pytest

from snoek_engine import Allocator, Buffer, StaleTensor, Tensor


@pytest.fixture
def values():
    return np.arange(6, dtype=np.float32).reshape(2, 3)


def test_exchange_shares_memory(values):
    tensor = Tensor(values)
    assert (tensor.shape, tensor.dtype, tensor.device) == ((2, 3), np.float32, "cpu")
    shared = np.asarray(tensor), np.from_dlpack(tensor), Tensor.from_dlpack(values).numpy()
    for array in (*shared, tensor.reshape([3, 2]).numpy()):
        assert np.shares_memory(array, values)
    for array in (np.array(tensor), np.asarray(tensor, float), tensor.deep_copy().numpy()):
        assert not np.shares_memory(array, values)
        np.testing.assert_array_equal(array, values)


def test_uploading_writes_the_tensor_to_the_buffer(values):
    memory = np.full(8, -1, np.float32)
    tensor = Tensor(values).upload_to_device(buffer := Buffer(memory))
    assert tensor.buffer is buffer
    assert memory.tolist() == [0, 1, 2, 3, 4, 5, -1, -1]
    tensor.numpy()[0, 0] = 9
    assert (memory[0], values[0, 0]) == (9, 0)
    assert Tensor(values.T).upload_to_device("cpu").numpy().tolist() == values.T.tolist()


def test_attaching_takes_the_buffers_values_even_after_a_read(values):
    memory, tensor = np.full(6, 7, np.float32), Tensor(values)
    tensor.numpy()
    assert tensor.attach_to_device(Buffer(memory)).numpy().tolist() == [[7] * 3] * 2
    memory[5] = 8
    assert tensor.numpy()[1, 2] == 8


def test_detaching_keeps_the_values_and_returns_the_buffer(values):
    tensor = Tensor(values).upload_to_device(buffer := Buffer(24))
    assert tensor.detach_from_device() is buffer
    buffer.view((6,), values.dtype)[:] = 0
    assert tensor.numpy().tolist() == values.tolist()
    assert tensor.buffer is tensor.detach_from_device() is None


def test_a_buffer_that_cannot_serve_is_refused(values):
    for move in (Tensor(values).upload_to_device, Tensor(values).attach_to_device):
        with pytest.raises(ValueError, match="needs a buffer of 24 bytes, got 23"):
            move(Buffer(23))
    with pytest.raises(ValueError, match="contiguous"):
        Buffer(values.T)


def counts(allocator):
    assert allocator.total_bytes == allocator.busy_bytes + allocator.free_bytes
    return allocator.busy_bytes, allocator.free_bytes


def test_the_smallest_free_block_that_fits_is_reused():
    allocator = Allocator()
    tensors = [allocator.allocate([size]) for size in (100, 10, 30)]
    address = tensors[2].numpy().ctypes.data
    assert counts(allocator) == (560, 0)
    tensors.clear()
    assert counts(allocator) == (0, 560)
    again = allocator.allocate([3, 2], np.int64)
    assert (again.numpy().ctypes.data, again.shape, again.dtype) == (address, (3, 2), np.int64)
    assert counts(allocator) == (120, 440)
    again.release()
    assert counts(allocator) == (0, 560)
    with pytest.raises(StaleTensor, match="released"):
        again.numpy()


@pytest.mark.parametrize("keep_cached", [True, False])
def test_a_reset_takes_back_all_that_is_not_owned(keep_cached):
    allocator = Allocator()
    lent, kept = allocator.allocate([2, 2]), allocator.allocate([5])
    view, kept_view = lent.reshape([4]), kept.reshape([5, 1])
    kept.take_ownership().numpy()[:] = 3
    assert counts(allocator) == (16, 0)
    allocator.reset(keep_cached)
    assert counts(allocator) == (0, 16 * keep_cached)
    for tensor in (lent, view):
        with pytest.raises(StaleTensor, match="allocator was reset"):
            tensor.numpy()
    assert kept_view.numpy().sum() == 15


def test_memory_that_an_array_still_uses_is_never_lent_again():
    allocator = Allocator()
    escaped = allocator.allocate([4]).numpy()[1:].view(np.int32)
    allocator.reset()
    assert not np.shares_memory(allocator.allocate([4]).numpy(), escaped)
    del escaped
    assert counts(allocator) == (0, 32)
