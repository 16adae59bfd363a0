"""The pages. An address or a title never holds patient data: both end up in logs and in the history."""

import re
import secrets
from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Depends, Form, HTTPException, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import ValidationError

from dicomnode.console import access, api, exams
from dicomnode.console.access import TheVisit, cookie_name
from dicomnode.console.api import ConversionId, Id
from dicomnode.console.rendering import page
from dicomnode.console.site import Site, TheSite
from dicomnode.settings.console import is_loopback
from engine.errors import DicomnodeError

router = APIRouter(include_in_schema=False)

Field = Annotated[str, Form()]

_SEARCHES_KEPT = 50


@router.get("/login")
def login_form(request: Request, site: TheSite, then: str = "/") -> Response:
    return _login_page(request, site, then)


async def _from_our_form(request: Request, site: TheSite) -> None:
    await access.check_csrf(request, site, request.cookies.get(cookie_name(site, "login"), ""))


@router.post("/login", dependencies=[Depends(_from_our_form)])
def log_in(
    request: Request, site: TheSite, user: Field = "", password: Field = "", then: Field = "/"
) -> Response:
    try:
        token = access.log_in(request, site, user, password)
    except HTTPException as refusal:
        return _login_page(request, site, then, refusal)
    response = RedirectResponse(then if re.fullmatch(r"(/[a-z0-9]+)+", then) else "/", 303)
    _set_cookie(request, response, cookie_name(site), token)
    return response


@router.post("/logout")
def log_out(visit: TheVisit) -> Response:
    access.log_out(visit)
    response = RedirectResponse("/login", 303)
    response.delete_cookie(cookie_name(visit.site))
    return response


@router.get("/")
def overview(request: Request, visit: TheVisit) -> Response:
    found = api.overview(visit)
    return page(request, "overview.html", settings=visit.site.settings, **vars(found))


@router.get("/exams")
def exam_list(
    request: Request,
    visit: TheVisit,
    search: str = "",
    attention: bool = False,
    before: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
) -> Response:
    if search and search not in visit.session.searches:  # from another session
        return RedirectResponse("/exams", 303)
    asked = visit.session.searches.get(search, exams.Search(attention=attention))
    found = api.search_exams(asked.model_copy(update={"before": before}), visit)
    return page(request, "exams.html", asked=asked, key=search, found=found, before=before)


@router.post("/exams")
def start_search(visit: TheVisit, text: Field = "", day: Field = "", attention: Field = "") -> Response:
    try:
        search = exams.Search.model_validate({"text": text, "day": day or None, "attention": bool(attention)})
    except ValidationError:
        raise HTTPException(422, "Expected up to 400 characters, and a date such as 2026-03-01.") from None
    key, searches = secrets.token_hex(4), visit.session.searches
    searches[key] = search
    for old in list(searches)[:-_SEARCHES_KEPT]:
        del searches[old]
    return RedirectResponse(f"/exams?search={key}", 303)


@router.get("/exams/{exam_id}")
def exam(request: Request, exam_id: Id, visit: TheVisit) -> Response:
    return page(request, "exam.html", **vars(api.read_exam(exam_id, visit)))


@router.get("/viewer/{series_id}")
def viewer(request: Request, series_id: Id, visit: TheVisit, conversion: ConversionId = None) -> Response:
    stack = api.read_series(series_id, visit, conversion)
    with visit.site.reading() as connection:
        owner = exams.exam_of(connection, series_id)
    return page(
        request,
        "viewer.html",
        exam=owner,
        series=next(one for one in owner.series if one.id == series_id),
        stack=stack,
        data=asdict(stack),
        destinations=list(visit.site.settings.destinations),
    )


@router.get("/rules")
def rules(request: Request, visit: TheVisit) -> Response:
    return page(request, "rules.html", result=None, error=None, **vars(api.read_rules(visit)))


@router.post("/rules")
def dry_run(request: Request, visit: TheVisit, text: Field = "") -> Response:
    result, error = None, None
    try:
        result = api.try_rules(api.EditedRules(text=text), visit)
    except DicomnodeError as mistake:
        error = str(mistake)
    except HTTPException as busy:
        error = busy.detail
    shown = vars(api.read_rules(visit)) | {"text": text}
    return page(request, "rules.html", 422 if error else 200, result=result, error=error, **shown)


@router.get("/docs")
def api_reference(request: Request, _: TheVisit) -> Response:
    return page(request, "api.html", spec=request.app.openapi())


def _login_page(request: Request, site: Site, then: str, refusal: HTTPException | None = None) -> Response:
    name = cookie_name(site, "login")
    cookie = request.cookies.get(name) or secrets.token_urlsafe(32)
    response = page(
        request,
        "login.html",
        refusal.status_code if refusal else 200,
        error=refusal and refusal.detail,
        csrf=access.csrf_token(site, cookie),
        then=then,
        has_users=bool(site.logins.names()),
        exposed=request.url.scheme != "https" and not is_loopback(request.url.hostname or ""),
    )
    _set_cookie(request, response, name, cookie)
    return response


def _set_cookie(request: Request, response: Response, name: str, value: str) -> None:
    response.set_cookie(name, value, httponly=True, samesite="lax", secure=request.url.scheme == "https")
