"""The API's actions. Each calls the function that the command line does, which audits the user's name."""

from dataclasses import dataclass

from fastapi import APIRouter
from pydantic import BaseModel, Field

from dicomnode.console.access import TheVisit
from dicomnode.console.api import Id
from dicomnode.console.exams import NotFound
from dicomnode.jobs.lifecycle import series_row
from dicomnode.jobs.requests import send_beta
from dicomnode.records import actions, cancelling, pauses
from dicomnode.records.database import NotPossible
from dicomnode.records.events import Event
from dicomnode.records.search import Filters
from dicomnode.sending.checks import check_destination
from engine.errors import DicomnodeError

router = APIRouter(prefix="/api", tags=["Actions"])

_NOTHING = actions.Changed(jobs=0, deliveries=0)


class Named(BaseModel):
    name: str


class Pausable(Named):
    kind: pauses.Kind


class Sending(BaseModel):
    beta: float = Field(ge=0, le=1, description="From 0 (sharp) to 1 (soft).")
    destination: str
    conversion: int | None = Field(None, ge=1, lt=2**63, description="Use this one's model and path.")


@dataclass(frozen=True)
class Done:
    message: str


@router.post("/series/{series_id}/retry")
def retry_series(series_id: Id, visit: TheVisit) -> Done:
    """Try failed conversions and refused deliveries again, and end each back-off."""
    with visit.writing() as tx:
        changed = actions.retry(tx, series_id, None)
        if changed == _NOTHING:  # only the back-off ended, which leaves no row of its own
            tx.audit(Event.RETRIED, series_row(tx, series_id), user=tx.user)
            return Done("What waits for a destination is tried again now.")
    return Done(f"Trying {changed} again.")


@router.post("/series/{series_id}/cancel")
def cancel_series(series_id: Id, visit: TheVisit) -> Done:
    """Drop what is not converted or sent yet."""
    with visit.writing() as tx:
        changed = cancelling.cancel(tx, Filters(series_id=series_id))
        if changed == _NOTHING:
            raise NotPossible("this series has no unsent conversion, and forwarded originals always go")
    return Done(f"Cancelled {changed}.")


@router.post("/series/{series_id}/rerun")
def run_series_again(series_id: Id, visit: TheVisit) -> Done:
    """Convert the series again under today's rules and model, as a new derived series."""
    with visit.writing() as tx:
        actions.request_rerun(tx, series_id)
    return Done("The series will run again under today's rules.")


@router.post("/series/{series_id}/dismiss")
def dismiss_series(series_id: Id, visit: TheVisit) -> Done:
    """Give up what is failed, held or refused, and clear the series' warnings."""
    with visit.writing() as tx:
        changed = actions.dismiss(tx, series_id)
    return Done("Dismissed." if changed == _NOTHING else f"Dismissed, giving up {changed}.")


@router.post("/series/{series_id}/send")
def send_a_beta(series_id: Id, sending: Sending, visit: TheVisit) -> Done:
    """Convert the whole series to a beta and send it, under the same checks as a rule."""
    site = visit.site
    with visit.writing() as tx:
        wanted = (sending.beta, sending.destination, sending.conversion)
        return Done(send_beta(tx, site.settings, site.folder, series_id, *wanted))


@router.post("/destinations/check")
def check_a_destination(named: Named, visit: TheVisit) -> Done:
    """Send a C-ECHO, or try a DICOMweb service or a folder."""
    settings = visit.site.settings
    if named.name not in settings.destinations:
        raise NotFound(f"found the destination {named.name!r}; expected one of {list(settings.destinations)}")
    try:
        answer = check_destination(settings.destinations[named.name], settings.node.ae_title)
    except DicomnodeError as error:
        visit.audit(Event.ECHOED, peer=named.name, reason=str(error))
        raise
    visit.audit(Event.ECHOED, peer=named.name, answered=True)
    return Done(answer)


@router.post("/destinations/retry")
def retry_destination(named: Named, visit: TheVisit) -> Done:
    """Offer a destination what it refused again, repeat its failed fetches, and end its back-off."""
    with visit.writing() as tx:
        changed = actions.retry(tx, None, named.name)
        if not changed.deliveries:  # only the back-off ended, which leaves no row of its own
            tx.audit(Event.RETRIED, peer=named.name, user=tx.user)
    return Done(f"Trying {named.name} again now.")


@router.post("/pause")
def pause(what: Pausable, visit: TheVisit) -> Done:
    """Stop a rule or a destination. Receiving goes on, and its work waits."""
    with visit.writing() as tx:
        pauses.pause(tx, visit.site.settings, what.kind, what.name)
    return Done(f"The {what.kind} {what.name} is paused. Receiving goes on.")


@router.post("/resume")
def resume(what: Pausable, visit: TheVisit) -> Done:
    """Let a paused rule or destination go on."""
    with visit.writing() as tx:
        resumed = pauses.resume(tx, what.kind, what.name)
    return Done(f"The {what.kind} {what.name} {'goes on' if resumed else 'was not paused'}.")
