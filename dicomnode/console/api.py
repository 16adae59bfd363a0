"""The JSON API. The pages show what these functions return, and their buttons call them."""

import json
import shutil
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Path, Query, Request, Response
from pydantic import BaseModel

from dicomnode.console import access, dry_run, exams, slices, stacks
from dicomnode.console.access import TheVisit
from dicomnode.console.site import TheSite
from dicomnode.console.throughput import Hour
from dicomnode.console.timeline import Step, read_timeline
from dicomnode.records import pauses
from dicomnode.records.events import Event
from dicomnode.records.status import read_status
from engine.errors import DicomnodeError

router = APIRouter(prefix="/api")

Id = Annotated[int, Path(ge=1, lt=2**63)]
ConversionId = Annotated[int | None, Query(ge=1, lt=2**63, description="The `id` of one of its conversions.")]
_PIXELS: dict[int | str, dict[str, Any]] = {200: {"content": {"application/octet-stream": {}}}}


class Login(BaseModel):
    user: str
    password: str


class EditedRules(BaseModel):
    text: str


@dataclass(frozen=True)
class Token:
    token: str
    idle_timeout_seconds: float


@dataclass(frozen=True)
class Overview:
    status: dict[str, Any]  # as `dicomnode status --json` prints it, but for the reasons of flags
    hours: list[Hour]
    disk_bytes: int


@dataclass(frozen=True)
class History:
    exam: exams.Exam
    timeline: list[Step]
    corrected: list[int]  # the series whose images came again under another patient


@dataclass(frozen=True)
class RuleInUse:
    name: str
    when: str
    unless: list[str]
    convert_to: list[str]
    send_to: list[str]
    terms: list[str]
    paused_by: str | None


@dataclass(frozen=True)
class Rules:
    rules: list[RuleInUse]
    notes: list[str]
    text: str  # the rules as the file has them now, to edit for a dry run


@router.post("/session", tags=["Session"])
def log_in(login: Login, request: Request, site: TheSite) -> Token:
    """Start a session. Send its token as `Authorization: Bearer TOKEN`."""
    return Token(access.log_in(request, site, login.user, login.password), site.console.idle_timeout)


@router.get("/session", tags=["Session"])
def who_am_i(visit: TheVisit) -> dict[str, str]:
    """The user of this session."""
    return {"user": visit.user}


@router.delete("/session", status_code=204, tags=["Session"])
def log_out(visit: TheVisit) -> None:
    """End this session."""
    access.log_out(visit)


@router.get("/overview", tags=["Node"])
def overview(visit: TheVisit) -> Overview:
    """The queue, destinations, disk, model and self-check, and the images of each of the last 24 hours."""
    site = visit.site
    with site.reading() as connection:
        hours = site.throughput.hours(connection)
    status = read_status(site.folder)
    # A destination's reason for a refusal may name the patient, so it is left to the exam, which is audited.
    for flag in status["flagged"]:
        del flag["reason"], flag["study_uid"]
    return Overview(status, hours, shutil.disk_usage(site.folder.root).total)


@router.post("/exams/search", tags=["Exams"])
def search_exams(search: exams.Search, visit: TheVisit) -> exams.Found:
    """Up to 50 exams, newest first. It is a POST so that no identifier stands in an address."""
    with visit.site.reading() as connection:
        found = exams.find_exams(connection, search)
    # The audit cannot be purged, so it gets the exams' numbers and not what was typed.
    visit.audit(Event.SEARCHED, exams=" ".join(str(exam.id) for exam in found.exams) or "none")
    return found


@router.get("/exams/{exam_id}", tags=["Exams"])
def read_exam(exam_id: Id, visit: TheVisit) -> History:
    """An exam's series, their conversions, and its timeline from arrival to delivery."""
    with visit.site.reading() as connection:
        exam = exams.read_exam(connection, exam_id)
        ids = [series.id for series in exam.series]
        history = History(exam, read_timeline(connection, exam_id), exams.corrected_series(connection, ids))
    visit.audit_view("timeline", ids)
    return history


@router.get("/series/{series_id}", tags=["Viewer"])
def read_series(series_id: Id, visit: TheVisit, conversion: ConversionId = None) -> stacks.Stack:
    """A series' slices as pairs of image and frame, and the path that beta moves along."""
    site = visit.site
    with site.reading() as connection:
        stack = stacks.read_stack(connection, site.settings, site.folder, series_id, conversion)
    visit.audit_view("images", [series_id])
    return stack


@router.get(
    "/series/{series_id}/images/{image_id}/{frame}/source",
    response_class=Response,
    responses=_PIXELS,
    tags=["Viewer"],
)
def source_slice(series_id: Id, image_id: Id, frame: Id, visit: TheVisit) -> Response:
    """Hounsfield units as little-endian int16, row by row. The `X-Geometry` header describes them in JSON."""
    with visit.site.reading() as connection:
        image = stacks.source_image(connection, series_id, image_id)
    visit.audit_view("images", [series_id])
    source = _frame(visit, image.name, frame)
    return _pixels(slices.encode(source.hu), {"X-Geometry": json.dumps(asdict(source.geometry))})


@router.get(
    "/series/{series_id}/images/{image_id}/{frame}/converted",
    response_class=Response,
    responses=_PIXELS,
    tags=["Viewer"],
)
def converted_slice(
    series_id: Id,
    image_id: Id,
    frame: Id,
    visit: TheVisit,
    beta: Annotated[float, Query(ge=0, le=1, description="From 0 (sharp) to 1 (soft).")],
    conversion: ConversionId = None,
) -> Response:
    """The same slice at a beta. `X-Made` is `stored` for the conversion's own image, and otherwise `live`."""
    site = visit.site
    with site.reading() as connection:
        image = stacks.source_image(connection, series_id, image_id)
        visit.audit_view("images", [series_id])
        if conversion and (
            file := stacks.stored_output(connection, site.folder, image, frame, conversion, beta)
        ):
            return _pixels(slices.encode(slices.derived_hu(file)), {"X-Made": "stored"})
        chosen = stacks.conversion_at(connection, site.settings, site.folder, series_id, conversion, beta)
    converted = site.renderer.convert(_frame(visit, image.name, frame), *chosen)
    return _pixels(slices.encode(converted), {"X-Made": "live"})


@router.get("/rules", tags=["Rules"])
def read_rules(visit: TheVisit) -> Rules:
    """The rules in use, in the order in which they are tried."""
    site = visit.site
    with site.reading() as connection:
        paused = {one["name"]: one["user"] for one in pauses.paused(connection) if one["kind"] == "rule"}
    rules = [
        RuleInUse(
            name=rule.name,
            when=str(rule.when),
            unless=list(map(str, rule.unless)),
            convert_to=list(map(str, rule.convert_to)),
            send_to=list(rule.send_to),
            terms=dry_run.rule_terms(rule),
            paused_by=paused.get(rule.name),
        )
        for rule in site.settings.rules
    ]
    return Rules(rules, site.settings.notes(), dry_run.editable_text(site.orders.config))


@router.post("/rules/dry-run", tags=["Rules"])
def try_rules(edited: EditedRules, visit: TheVisit) -> dry_run.DryRun:
    """What edited rules would do with the last 100 series, beside the rules in use. Nothing is changed."""
    site = visit.site
    if not site.dry_run_turn.acquire(blocking=False):
        raise HTTPException(429, "Another dry run is under way. Try again in a moment.")
    try:
        result = dry_run.dry_run_apart(site.orders, edited.text)
    except DicomnodeError:
        visit.audit(Event.DRY_RUN, reason="the edited rules could not be tried")
        raise
    finally:
        site.dry_run_turn.release()
    shown = sorted({tried.exam_id for tried in result.series})
    changed = sum(tried.changed for tried in result.series)
    visit.audit(Event.DRY_RUN, changed=changed, exams=" ".join(map(str, shown)) or "none")
    return result


def _frame(visit: access.Visit, name: str, frame: int) -> slices.Frame:
    frames = visit.site.renderer.source(visit.site.folder.images / name)
    if frame not in frames:
        raise exams.NotFound("this image has no such frame")
    return frames[frame]


def _pixels(content: bytes, headers: dict[str, str]) -> Response:
    return Response(content, media_type="application/octet-stream", headers=headers)
