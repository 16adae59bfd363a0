"""The web application: its routes, and how each kind of error is answered."""

import logging
from importlib.metadata import version
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from dicomnode.console import actions, api, monitoring, pages
from dicomnode.console.exams import NotFound
from dicomnode.console.guards import Guards
from dicomnode.console.logins import LoginsError
from dicomnode.console.rendering import page
from dicomnode.console.site import Site
from dicomnode.records.database import RecordsError
from dicomnode.settings.document import SettingsError
from dicomnode.settings.secrets import MissingSecret
from engine.errors import DicomnodeError

log = logging.getLogger(__name__)

_FOR_PROGRAMS = ("/api/", "/healthz", "/metrics")


def create_app(site: Site) -> FastAPI:
    app = FastAPI(
        title="dicomnode",
        version=version("dicomnode"),
        summary="Everything that the console shows and does.",
        docs_url=None,  # FastAPI's own pages load scripts from elsewhere
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.site = site
    for module in (api, actions, monitoring, pages):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(packages=[("dicomnode.console", "static")]))
    for kind in (HTTPException, RequestValidationError, DicomnodeError, FileNotFoundError):
        app.add_exception_handler(kind, _answer)
    app.add_middleware(Guards)
    return app


def _answer(request: Request, error: Exception) -> Response:
    status, detail = _explain(error, logged_in=hasattr(request.state, "visit"))
    if request.url.path.startswith(_FOR_PROGRAMS):
        return JSONResponse({"detail": detail}, status, getattr(error, "headers", None))
    if status == 401:
        back = request.method == "GET" and request.url.path != "/"
        return RedirectResponse(f"/login?{urlencode({'then': request.url.path})}" if back else "/login", 303)
    return page(request, "error.html", status, detail=detail, code=status)


def _explain(error: Exception, *, logged_in: bool) -> tuple[int, str]:
    match error:
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError():  # without the values, of which one may be a password
            return 422, "; ".join(f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors())
        case FileNotFoundError():
            return 404, "the file is gone; retention has probably removed it just now"
        case NotFound():
            return 404, str(error)
        case SettingsError():
            return 422, str(error)
        case RecordsError() | LoginsError() | MissingSecret() if not logged_in:
            log.error("%s", error)
            return 503, "the console cannot read its logins, secret or records; the node's log says why"
        case RecordsError():
            return 503, str(error)
    return 409, str(error)
