"""Snoek's engine: load a model, make a worker, run it."""

from snoek_engine.allocator import Allocator
from snoek_engine.backends import best_backend_for, is_type, precision_on
from snoek_engine.batching.joining import Request
from snoek_engine.batching.pool import BatchingPool
from snoek_engine.batching.verdict import Verdict, batching_verdict
from snoek_engine.choosing import fastest_backend
from snoek_engine.comparison import Mismatch
from snoek_engine.config import BackendType, WorkerConfig
from snoek_engine.cores import available_cores
from snoek_engine.devices import Buffer, DeviceType, gpu_count
from snoek_engine.layers.builder import ModelBuilder
from snoek_engine.layers.immediate import create_backend
from snoek_engine.layers.windows import adjust_pad_to_pool
from snoek_engine.model import Model, load_model
from snoek_engine.pausing import Pause
from snoek_engine.pool import WorkerPool
from snoek_engine.state import RecurrentState
from snoek_engine.tensor import StaleTensor, Tensor
from snoek_engine.worker import Worker, create_worker
from snoek_proto import (
    DataType,
    InvalidInput,
    InvalidModel,
    TensorInfo,
    TensorsData,
    TensorsInfo,
    Unavailable,
)

__all__ = [
    "Allocator",
    "BackendType",
    "BatchingPool",
    "Buffer",
    "DataType",
    "DeviceType",
    "InvalidInput",
    "InvalidModel",
    "Mismatch",
    "Model",
    "ModelBuilder",
    "Pause",
    "RecurrentState",
    "Request",
    "StaleTensor",
    "Tensor",
    "TensorInfo",
    "TensorsData",
    "TensorsInfo",
    "Unavailable",
    "Verdict",
    "Worker",
    "WorkerConfig",
    "WorkerPool",
    "adjust_pad_to_pool",
    "available_cores",
    "batching_verdict",
    "best_backend_for",
    "create_backend",
    "create_worker",
    "fastest_backend",
    "gpu_count",
    "is_type",
    "load_model",
    "precision_on",
]
