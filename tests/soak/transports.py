"""Each way to make one call. All give arrays by name, or raise the SDK's error."""

import json

import httpx
import numpy as np
import tritonclient.grpc as triton
from grpc import StatusCode
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from snoek_client import Client, InvalidInput, NotFound, SnoekError, Unauthenticated
from snoek_proto.statuses import error_for
from tests.server.scheduled import body

LOST_SECONDS = 20  # after which a request that has no answer counts as lost

_JSON_LENGTH = "Inference-Header-Content-Length"
_ERRORS = {400: InvalidInput, 401: Unauthenticated, 404: NotFound}


class Transports:
    def __init__(self, server, key):
        self.headers = {"authorization": f"Bearer {key}"}
        self.http = httpx.Client(
            base_url=server.url,
            headers=self.headers,
            timeout=LOST_SECONDS,
            trust_env=False,
            verify=False,  # there is no TLS, and to load the authorities is slow
        )
        self.sdk = Client(server.grpc_address, api_key=key, timeout=LOST_SECONDS, retry_seconds=0)
        self._triton = triton.InferenceServerClient(server.grpc_address)
        self.with_parameters = [self.json, self.plain, self.binary, self.ticket, self.unary]
        self.all = [*self.with_parameters, self.stream, self.sdk_ticket]

    def close(self):
        for client in (self.http, self.sdk, self._triton):
            client.close()

    def json(self, model, inputs, **parameters):
        return outputs_of(self._post(model, "infer", json=body(inputs, **parameters)))

    def plain(self, model, inputs, **parameters):
        lists = {name: x.tolist() for name, x in inputs.items()}
        reply = self._post(model, "infer", json={"inputs": lists, "parameters": parameters})
        return {name: np.array(x) for name, x in reply.json()["outputs"].items()}

    def binary(self, model, inputs, **parameters):
        tensors = [
            {
                "name": name,
                "datatype": np_to_triton_dtype(x.dtype),
                "shape": x.shape,
                "parameters": {"binary_data_size": x.nbytes},
            }
            for name, x in inputs.items()
        ]
        parameters["binary_data_output"] = True
        head = json.dumps({"inputs": tensors, "parameters": parameters}).encode()
        content = b"".join([head, *(x.tobytes() for x in inputs.values())])
        reply = self._post(model, "infer", content=content, headers={_JSON_LENGTH: str(len(head))})
        end, outputs = int(reply.headers[_JSON_LENGTH]), {}
        for x in json.loads(reply.content[:end])["outputs"]:
            start, end = end, end + x["parameters"]["binary_data_size"]
            outputs[x["name"]] = np.frombuffer(reply.content[start:end], "f").reshape(x["shape"])
        return outputs

    def submit(self, model, inputs, **parameters):
        reply = self._post(model, "submit", json=body(inputs, **parameters))
        return f"/v2/tickets/{reply.json()['ticket']}"

    def fetch(self, ticket):
        return outputs_of(checked(self.http.post(f"{ticket}/fetch?wait={LOST_SECONDS}")))

    def ticket(self, model, inputs, **parameters):
        return self.fetch(self.submit(model, inputs, **parameters))

    def unary(self, model, inputs, **parameters):
        tensors = [
            triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
            for name, x in inputs.items()
        ]
        try:
            result = self._triton.infer(
                model, tensors, headers=self.headers, client_timeout=LOST_SECONDS, **parameters
            )
        except InferenceServerException as error:
            raise error_for(StatusCode[error.status().split(".")[1]], error.message()) from None
        return {x.name: result.as_numpy(x.name) for x in result.get_response().outputs}

    def stream(self, model, inputs):
        return self.sdk.infer(model, inputs)

    def sdk_ticket(self, model, inputs):
        return self.sdk.submit(model, inputs).fetch()

    def _post(self, model, verb, **request):
        return checked(self.http.post(f"/v2/models/{model}/{verb}", **request))


def checked(reply):
    if reply.is_error:
        raise _ERRORS.get(reply.status_code, SnoekError)(f"{reply.status_code}: {reply.text}")
    return reply


def outputs_of(reply):
    return {x["name"]: np.reshape(x["data"], x["shape"]) for x in reply.json()["outputs"]}
