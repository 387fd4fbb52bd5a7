"""A large call, on a stream of its own, where it holds up no other."""

from collections.abc import Iterator
from typing import Any

import grpc

from snoek_client.errors import error_of, unreadable
from snoek_client.request import Answer, Request
from snoek_proto import SnoekError, grpc_codec
from snoek_proto import messages as pb
from snoek_proto.pieces import Assembly, cut


def pieces_of(request: Request) -> Iterator[bytes]:
    first = pb.RequestPiece(request=request.head.message, sizes=map(len, request.views))
    yield first.SerializeToString()
    yield from cut(request.views)


def receive(call: Any) -> Answer | SnoekError:
    """Blocks until the reply is whole."""
    try:
        first = pb.ReplyPiece.FromString(next(call))
        assembly = Assembly(first.sizes)
        for wire in call:
            assembly.add(pb.ReplyPiece.FromString(wire).data)
        if assembly.missing:
            raise ValueError(f"it lacks {assembly.missing} bytes")
        reply = grpc_codec.decode_reply(first.reply, assembly.raws)
        return dict(reply.outputs), reply.model_version
    except grpc.RpcError:
        return error_of(call)
    except Exception as error:
        call.cancel()
        return unreadable(error)
