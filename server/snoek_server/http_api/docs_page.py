"""Swagger UI at /docs. The description names the models, so the page asks for a key if need be."""

from importlib.resources import files

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

router = APIRouter(include_in_schema=False)


@router.get("/docs")
async def docs() -> Response:
    page = files(__package__).joinpath("docs_page.html").read_bytes()
    return HTMLResponse(page, headers={"Content-Security-Policy": "frame-ancestors 'none'"})
