"""Triton's repository extension over HTTP."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, ValidationError

from snoek_proto import InvalidInput, TooLarge
from snoek_proto.rest_codec import in_utf8
from snoek_server.repository import Repository

_MOST_BYTES = 2**16


class _Body(BaseModel):
    model_config = ConfigDict(strict=True)

    ready: bool = False
    parameters: dict[str, Any] = {}


def routes(repository: Repository) -> APIRouter:
    router = APIRouter(prefix="/v2/repository", tags=["repository"])

    @router.post("/index")
    async def index(http: Request) -> Response:
        """Every version of every model, and why any is not served."""
        return JSONResponse(repository.index(only_ready=(await _read(http)).ready))

    @router.post("/models/{name}/load")
    async def load(http: Request) -> Response:
        """Serve the model as its files now are. It needs the admin key."""
        await repository.load(http.path_params["name"], (await _read(http)).parameters)
        return JSONResponse({})

    @router.post("/models/{name}/unload")
    async def unload(http: Request) -> Response:
        """Requests that were accepted still finish. It needs the admin key."""
        await _read(http)
        await repository.unload(http.path_params["name"])
        return JSONResponse({})

    return router


async def _read(http: Request) -> _Body:
    body = b""
    async for chunk in http.stream():
        if len(body := body + chunk) > _MOST_BYTES:
            raise TooLarge(f"The body may have {_MOST_BYTES} bytes. Models cannot be uploaded.")
    try:
        return _Body.model_validate_json(in_utf8(body).strip() or b"{}")
    except ValidationError as error:
        first = error.errors()[0]
        raise InvalidInput(
            f"Bad {'.'.join(map(str, first['loc'])) or 'body'}: {first['msg']}."
        ) from None
    except UnicodeError as error:
        raise InvalidInput(f"Bad body: {error}.") from None
