"""The contracts that the engine, the server and the client share."""

from snoek_proto.contracts import TensorInfo, TensorsInfo
from snoek_proto.datatypes import DataType
from snoek_proto.errors import (
    DeadlineExceeded,
    InvalidInput,
    InvalidModel,
    NotFound,
    PermissionDenied,
    SnoekError,
    TooLarge,
    Unauthenticated,
    Unavailable,
)
from snoek_proto.tensors_data import TensorsData

__all__ = [
    "DataType",
    "DeadlineExceeded",
    "InvalidInput",
    "InvalidModel",
    "NotFound",
    "PermissionDenied",
    "SnoekError",
    "TensorInfo",
    "TensorsData",
    "TensorsInfo",
    "TooLarge",
    "Unauthenticated",
    "Unavailable",
]
