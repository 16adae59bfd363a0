"""Logging in and out, and what a request must show before it is served."""

import hmac
import logging
import math
from collections.abc import Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy import select

from dicomnode.console.logins import password_fits, user_name
from dicomnode.console.sessions import Session
from dicomnode.console.site import Site, TheSite
from dicomnode.records.database import RecordsError, Transaction, writing
from dicomnode.records.events import Event
from dicomnode.records.schema import series

log = logging.getLogger(__name__)

_AUDIT_AGAIN_SECONDS = 600  # scrolling through a series is one view, not one for each slice
_LOGIN_PATIENCE = 5  # seconds; a flood of logins must not occupy every thread
_BEARER = HTTPBearer(auto_error=False, description="The token from POST /api/session.")


@dataclass(frozen=True)
class Visit:
    """A request by someone who is logged in."""

    site: Site
    session: Session
    token: str

    @property
    def user(self) -> str:
        return self.session.user

    def writing(self) -> AbstractContextManager[Transaction]:
        return writing(self.site.folder, user=self.user)

    def audit(self, event: Event, **detail: Any) -> None:
        with self.writing() as tx:
            tx.audit(event, user=self.user, **detail)

    def audit_view(self, what: str, series_ids: list[int]) -> None:
        """Comes before the answer: what cannot be audited is not shown."""
        key: Hashable = (what, *series_ids)
        now = self.site.sessions.clock()
        if 0 <= now - self.session.audited.get(key, -math.inf) < _AUDIT_AGAIN_SECONDS:
            return
        with self.writing() as tx:
            for row in tx.execute(select(series).where(series.c.id.in_(series_ids))).all():
                tx.audit(Event.VIEWED, row, user=self.user, what=what)
        self.session.audited[key] = now


def cookie_name(site: Site, purpose: str = "session") -> str:
    """Browsers share cookies between the ports of a host, where several nodes may run."""
    return f"dicomnode-{site.console.port}-{purpose}"


def csrf_token(site: Site, cookie: str) -> str:
    """What a page of ours, and no other site's, can send back beside this cookie."""
    secret = site.console.secret.reveal() if site.console.secret else site.logins.read().secret
    return hmac.new(secret.encode(), cookie.encode(), "sha256").hexdigest()


async def check_csrf(request: Request, site: Site, cookie: str) -> None:
    shown = request.headers.get("X-CSRF-Token") or str((await request.form()).get("csrf", ""))
    if not (cookie and hmac.compare_digest(shown.encode(), csrf_token(site, cookie).encode())):
        raise HTTPException(403, "This form is out of date or came from another site. Reload the page.")


async def _visit(
    request: Request, site: TheSite, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
) -> Visit:
    token = bearer.credentials if bearer else request.cookies.get(cookie_name(site), "")
    session = site.sessions.find(token, site.console.idle_timeout, site.console.session_limit)
    if session is None or site.logins.read().users.get(session.user) != session.password_hash:
        raise HTTPException(401, "Log in first.", {"WWW-Authenticate": "Bearer"})
    if bearer is None and request.method != "GET":
        await check_csrf(request, site, token)
    if "X-Background" not in request.headers:  # a page that refreshes itself is no sign of a person
        session.used = site.sessions.clock()
    request.state.visit = visit = Visit(site, session, token)
    return visit


TheVisit = Annotated[Visit, Depends(_visit)]


def log_in(request: Request, site: Site, typed_name: str, password: str) -> str:
    """Return the token of a new session."""
    name, address = user_name(typed_name)[:64], request.client.host if request.client else ""
    if not site.login_turn.acquire(timeout=_LOGIN_PATIENCE):
        raise HTTPException(429, "Too many logins at once. Try again in a moment.", {"Retry-After": "5"})
    try:
        if wait := math.ceil(site.throttle.wait(name, address)):
            message = f"Too many wrong passwords. Try again in {wait} seconds."
            raise HTTPException(429, message, {"Retry-After": str(wait)})
        hashed = site.logins.read().users.get(name)
        if not password_fits(hashed, password) or hashed is None:
            site.throttle.failed(name, address)
            # A name that is nobody's may be a password typed in the wrong box.
            _note(site, Event.LOGIN_FAILED, name if hashed else None, address)
            raise HTTPException(401, "The name or the password is wrong.")
        site.throttle.succeeded(name)
    finally:
        site.login_turn.release()
    _note(site, Event.LOGIN, name, address)
    return site.sessions.start(name, hashed)


def log_out(visit: Visit) -> None:
    visit.site.sessions.end(visit.token)
    _note(visit.site, Event.LOGOUT, visit.user, None)


def _note(site: Site, event: Event, user: str | None, address: str | None) -> None:
    """With a full disk the log takes this, so that an administrator still gets to the overview."""
    try:
        with writing(site.folder) as tx:
            tx.audit(event, user=user, address=address)
    except RecordsError as error:
        log.error("console %s by %s is not in the audit: %s", event, user or "an unknown user", error)
