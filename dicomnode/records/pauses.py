"""Stopping a rule or a destination for a while. Receiving goes on, and the work waits."""

from typing import TYPE_CHECKING, Any, Literal

from sqlalchemy import Connection, exists, select
from sqlalchemy.dialects.sqlite import insert

from dicomnode.records.clock import timestamp
from dicomnode.records.database import NotPossible, Transaction, read_facts
from dicomnode.records.events import Event
from dicomnode.records.schema import deliveries, jobs, pauses

if TYPE_CHECKING:
    from dicomnode.settings import Settings

Kind = Literal["rule", "destination"]

_job = jobs.alias("paused_job")
_RULES = select(pauses.c.name).where(pauses.c.kind == "rule")
_DESTINATIONS = select(pauses.c.name).where(pauses.c.kind == "destination")

RUNNING = jobs.c.rule.not_in(_RULES)  # of a job
SENDABLE = deliveries.c.destination.not_in(_DESTINATIONS) & ~exists().where(  # of a delivery
    _job.c.id == deliveries.c.job_id, _job.c.rule.in_(_RULES)
)


def pause(tx: Transaction, settings: "Settings | None", kind: Kind, name: str) -> bool:
    """Return False if it was paused already. ``settings`` is None if the file cannot be read just now."""
    _require_known(tx, settings, kind, name)
    row = insert(pauses).values(kind=kind, name=name, user=tx.user, since=timestamp())
    if changed := bool(tx.execute(row.on_conflict_do_nothing()).rowcount):
        _audit(tx, Event.PAUSED, kind, name)
    return changed


def resume(tx: Transaction, kind: Kind, name: str) -> bool:
    """Return False if it was not paused."""
    row = pauses.delete().where(pauses.c.kind == kind, pauses.c.name == name)
    if changed := bool(tx.execute(row).rowcount):
        _audit(tx, Event.RESUMED, kind, name)
    else:
        _require_known(tx, None, kind, name)
    return changed


def paused(connection: Connection) -> list[dict[str, Any]]:
    return [row._asdict() for row in connection.execute(select(pauses).order_by(pauses.c.since))]


def _require_known(tx: Transaction, settings: "Settings | None", kind: Kind, name: str) -> None:
    """A name counts if the file has it, if the node last ran with it, or if work is on its way under it."""
    known = set(read_facts(tx.connection).get("node", {}).get(f"{kind}s", ()))
    if settings is not None:
        known.update(
            settings.destinations if kind == "destination" else (rule.name for rule in settings.rules)
        )
    column = jobs.c.rule if kind == "rule" else deliveries.c.destination
    if name not in known and not tx.execute(select(exists().where(column == name))).scalar():
        raise NotPossible(f"found the {kind} {name!r}; expected one of {sorted(known)}")


def _audit(tx: Transaction, event: Event, kind: Kind, name: str) -> None:
    rule, peer = (name, None) if kind == "rule" else (None, name)
    tx.audit(event, rule=rule, peer=peer, user=tx.user)
