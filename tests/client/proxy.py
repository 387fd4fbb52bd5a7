"""A gRPC proxy before a real server, which can ask for keys and TLS, and lose replies."""

import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc

from snoek_proto.grpc_codec import REFUSED


class Proxy(grpc.GenericRpcHandler):
    """`lose`, `refuse` and `hold` count, by method, the next calls that it does that to."""

    def __init__(self, target, *, credentials=None, keys=None):
        self.lose, self.refuse, self.hold = Counter(), Counter(), Counter()
        self.calls, self.messages = Counter(), []
        self._keys = keys  # from each header to the methods that it may not call
        self._channel = grpc.insecure_channel(target)
        self._server = grpc.server(ThreadPoolExecutor(16), [self])
        if credentials:
            port = self._server.add_secure_port("127.0.0.1:0", credentials)
        else:
            port = self._server.add_insecure_port("127.0.0.1:0")
        self.address = f"127.0.0.1:{port}"

    def service(self, details):
        return grpc.stream_stream_rpc_method_handler(
            lambda requests, context: self._forward(details.method, requests, context)
        )

    def _forward(self, path, requests, context):
        method = path.rpartition("/")[2]
        self.calls[method] += 1
        if self._keys is not None:
            key = dict(context.invocation_metadata()).get("authorization")
            if key not in self._keys:
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "Unknown key.")
            if method in self._keys[key]:
                context.abort(grpc.StatusCode.PERMISSION_DENIED, "Not with this key.")
        if _spend(self.refuse, method):
            context.set_trailing_metadata([REFUSED])
            context.abort(grpc.StatusCode.UNAVAILABLE, "Busy.")
        call = self._channel.stream_stream(path)(self._noting(method, requests))
        context.add_callback(call.cancel)
        try:
            for reply in call:
                if _spend(self.lose, method):
                    context.abort(grpc.StatusCode.UNAVAILABLE, "Connection reset.")
                if not _spend(self.hold, method):
                    yield reply
        except grpc.RpcError:
            context.set_trailing_metadata(call.trailing_metadata() or ())
            context.abort(call.code(), call.details())

    def _noting(self, method, requests):
        try:
            for request in requests:
                self.messages.append((method, request))
                yield request
        except grpc.RpcError:
            pass  # the client has left

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()
        self._channel.close()


def _spend(counter, method):
    if spent := counter[method] > 0:
        counter[method] -= 1
    return spent


def certificate(folder, name):
    """The paths of a new key, and of its self-signed certificate for the loopback address."""
    key, pem = folder / f"{name}.key", folder / f"{name}.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1"
    subject = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", key, "-out", pem]
    subprocess.run([*command.split(), *subject, *files], check=True, capture_output=True)
    return key, pem
