"""The console: static files, and one route that describes every model for them."""

from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from snoek_proto import TensorsInfo
from snoek_server.repository import ServedModel
from snoek_server.service import Service

_STATIC = Path(__file__).with_name("static")
# Not `mimetypes`, which takes its answers from the machine's own settings.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    # By the last two, a browser refuses to parse any string as markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def add_console(app: FastAPI, service: Service) -> None:
    files = {
        x.name: (x.read_bytes(), _TYPES[x.suffix]) for x in _STATIC.iterdir() if x.suffix in _TYPES
    }

    async def static(http: Request) -> Response:
        if (name := http.path_params.get("file", "index.html")) not in files:
            raise HTTPException(404)
        return Response(files[name][0], headers=_HEADERS, media_type=files[name][1])

    for path in ("/", "/console/{file}"):
        app.add_route(path, static, include_in_schema=False)

    @app.get("/v2/overview", tags=["server"])
    async def overview() -> Response:
        """Every loaded model, as the console shows it."""
        models = [*map(_describe, service.models())]
        return JSONResponse({"version": service.server_metadata()["version"], "models": models})


def _describe(model: ServedModel) -> dict[str, Any]:
    media = model.media
    return {
        "name": model.name,
        "version": model.version,
        "backend": str(model.pool.backend),
        "backend_reason": model.backend_reason,
        "batching": str(model.pool.verdict),
        "inputs": model.inputs.model_dump(mode="json"),
        "outputs": model.outputs.model_dump(mode="json"),
        "text_outputs": TensorsInfo(tuple(media.added.values())).model_dump(mode="json"),
        "state": dict(model.state),
        "labels": {name: len(labels) for name, labels in model.labels.items()},
        "text": media.text is not None,
        "image": media.image is not None,
        "embeds": media.pooling is not None,
        "notes": dict(media.notes),
    }
