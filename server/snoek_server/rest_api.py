"""The service over HTTP."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from snoek_proto import InvalidInput, Unavailable, rest_codec
from snoek_proto.inference import MAX_REQUEST_BYTES, InferRequest, TicketState
from snoek_server.failures import explain
from snoek_server.http_body import read_body
from snoek_server.service import Service
from snoek_server.tickets import Tickets

T = TypeVar("T")


def create_app(service: Service) -> FastAPI:
    # FastAPI's documentation pages are off because they load scripts from other sites.
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.add_middleware(_report_failures)
    app.exception_handler(HTTPException)(_report_bad_route)

    @app.get("/v2")
    async def server_metadata() -> Response:
        return JSONResponse(service.server_metadata())

    @app.get("/v2/health/live")
    async def server_live() -> Response:
        return JSONResponse({"live": True})

    @app.get("/v2/health/ready")
    async def server_ready() -> Response:
        return _readiness(service.server_ready(), live=True)

    @app.get("/v2/tickets/{ticket}")
    async def peek(http: Request) -> Response:
        return await _read_ticket(service.tickets, http, take=False)

    @app.post("/v2/tickets/{ticket}/fetch")
    async def fetch(http: Request) -> Response:
        return await _read_ticket(service.tickets, http, take=True)

    @app.delete("/v2/tickets/{ticket}")
    async def cancel(http: Request) -> Response:
        service.tickets.discard(http.path_params["ticket"])
        return JSONResponse({})

    model = APIRouter()

    @model.post("/infer")
    async def infer(http: Request) -> Response:
        service.check_room(*_model_of(http), _binary_size(http))
        request = await _read_request(http)
        reply = await _while_connected(http, service.infer(*_model_of(http), request))
        return _PartsResponse(rest_codec.encode_reply(reply, request))

    @model.post("/submit")
    async def submit(http: Request) -> Response:
        key = http.headers.get("Idempotency-Key", "")
        ticket = service.submit(*_model_of(http), await _read_request(http), key)
        return JSONResponse({"ticket": ticket}, 202)

    @model.delete("/sequences/{sequence:path}")
    async def end_sequence(http: Request) -> Response:
        service.end_sequence(*_model_of(http), http.path_params["sequence"])
        return JSONResponse({})

    @model.get("/stats")
    async def model_statistics(http: Request) -> Response:
        return JSONResponse(service.model_statistics(*_model_of(http)))

    @model.get("")
    async def model_metadata(http: Request) -> Response:
        return JSONResponse(service.model_metadata(*_model_of(http)))

    @model.get("/config")
    async def model_config(http: Request) -> Response:
        return JSONResponse(service.model_config(*_model_of(http)))

    @model.get("/ready")
    async def model_ready(http: Request) -> Response:
        name, version = _model_of(http)
        return _readiness(service.model_ready(name, version), name=name)

    app.include_router(model, prefix="/v2/models/{name}")
    app.include_router(model, prefix="/v2/models/{name}/versions/{version}")
    return app


class _PartsResponse(Response):
    def __init__(self, body: rest_codec.Body) -> None:
        super().__init__(headers=body.headers)
        self._parts = body.parts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        for part in self._parts:
            await send({"type": "http.response.body", "body": part, "more_body": True})
        await send({"type": "http.response.body"})


async def _read_request(http: Request) -> InferRequest:
    json_length = http.headers.get(rest_codec.JSON_LENGTH_HEADER)
    return rest_codec.decode_request(await read_body(http), json_length)


def _binary_size(http: Request) -> int:
    """The bytes of tensors that the headers announce. Decoding reports any that are wrong."""
    try:
        size = int(http.headers["content-length"])
        return min(size - int(http.headers[rest_codec.JSON_LENGTH_HEADER]), MAX_REQUEST_BYTES)
    except (KeyError, ValueError):
        return 0


async def _read_ticket(tickets: Tickets, http: Request, *, take: bool) -> Response:
    name, wait = http.path_params["ticket"], http.query_params.get("wait", "0")
    try:
        seconds = float(wait)
    except ValueError:
        raise InvalidInput(f"'wait' needs a number of seconds, got {wait!r}.") from None
    if seconds:
        await read_body(http)  # so that the next message can only be a disconnect
        await _while_connected(http, tickets.wait(name, seconds))
    ticket = tickets.get(name)
    if take and ticket.state is TicketState.FAILED:
        tickets.discard(name)
    if (reply := ticket.reply()) is None:
        return JSONResponse({"state": ticket.state}, 202)
    body = rest_codec.encode_reply(reply, ticket.form)  # first, since JSON cannot hold all bytes
    if take:
        tickets.discard(name)
    return _PartsResponse(body)


def _model_of(http: Request) -> tuple[str, str]:
    return http.path_params["name"], http.path_params.get("version", "")


def _readiness(ready: bool, **fields: object) -> Response:
    return JSONResponse({**fields, "ready": ready}, 200 if ready else 503)


async def _while_connected(http: Request, work: Awaitable[T]) -> T:
    """Await `work`, and cancel it if the caller leaves first."""
    working = asyncio.ensure_future(work)
    leaving = asyncio.ensure_future(http.receive())  # after the body comes only a disconnect
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if leaving.done():
            if working.done():
                working.exception()  # or asyncio would log it as lost
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


def _report_failures(app: ASGIApp) -> ASGIApp:
    async def reporting(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await app(scope, receive, send)
        except ClientDisconnect:
            pass  # nobody is left to tell
        except Exception as error:
            status, message = explain(error)
            headers = {"Retry-After": "1"} if isinstance(error, Unavailable) else None
            await JSONResponse({"error": message}, status.http, headers)(scope, receive, send)

    return reporting


async def _report_bad_route(http: Request, error: HTTPException) -> Response:
    message = f"{error.detail}: {http.method} {http.scope['path']}"
    return JSONResponse({"error": message}, error.status_code, error.headers)
