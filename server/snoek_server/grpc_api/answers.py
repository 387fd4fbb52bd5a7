"""A message of JoinedInfer that answers are still added to."""

from snoek_proto import grpc_codec
from snoek_proto import messages as pb
from snoek_proto.inference import InferReply
from snoek_proto.joined import Layout, layout_of
from snoek_server.failures import explain


class Answers:
    def __init__(self) -> None:
        self.calls = self.size = 0
        self._message = pb.Answers()
        self._groups: dict[tuple[str, str, str, Layout], tuple[list[int], list[bytes]]] = {}

    def add(self, id: int, outcome: InferReply | Exception) -> None:
        if isinstance(outcome, InferReply):
            try:
                return self._extend([id], outcome, grpc_codec.contents_of(outcome.outputs))
            except Exception as error:
                return self.add(id, error)
        status, text = explain(outcome)
        self._message.failures.add(id=id, code=status.grpc.name, message=text)
        self.calls += 1
        return None

    def add_stack(self, ids: list[int], reply: InferReply) -> None:
        """The reply's outputs are numbers, with a first axis for the calls."""
        raws = [b""] * (len(ids) * len(reply.outputs))
        for index, array in enumerate(reply.outputs.values()):
            whole, size = array.tobytes(), array.nbytes // len(ids)
            parts = [whole[call * size : (call + 1) * size] for call in range(len(ids))]
            raws[index :: len(reply.outputs)] = parts
        first = {name: array[0, ...] for name, array in reply.outputs.items()}
        self._extend(ids, InferReply(reply.model_name, reply.model_version, first, reply.id), raws)

    def serialized(self) -> bytes:
        for group, (ids, raws) in zip(self._message.groups, self._groups.values(), strict=True):
            group.ids.extend(ids)
            group.reply.raw_output_contents.extend(raws)
        return self._message.SerializeToString()

    def _extend(self, ids: list[int], like: InferReply, raws: list[bytes]) -> None:
        key = like.model_name, like.model_version, like.id, layout_of(like.outputs)
        if (group := self._groups.get(key)) is None:
            grpc_codec.reply_head(like, self._message.groups.add().reply)
            group = self._groups[key] = [], []
            self.size += len(like.id)
        group[0].extend(ids)
        group[1].extend(raws)
        self.calls += len(ids)
        self.size += sum(map(len, raws))
