"""The self-check's errors by scanner and conversion, and what counts as a rise.

The measure is the share of the difference between the two kernels that a conversion leaves. Dose and patient
size scale both alike, so they largely cancel.
"""

import logging
from statistics import median
from typing import Any

from sqlalchemy import Connection, func, select

from dicomnode.records.clock import timestamp
from dicomnode.records.database import Record, Transaction
from dicomnode.records.events import Event
from dicomnode.records.schema import checks

log = logging.getLogger(__name__)

_BASELINE_EXAMS = 10  # the first ones, not the latest, so that a slow drift shows too
_SETTLED_EXAMS = 3
_RISE, _EARLY_RISE = 1.5, 2.0  # times the baseline; the second while it rests on fewer exams than that
_LEAST_RISE = 0.1  # a share that is small to begin with differs by half between patients

_KEY = (checks.c.scanner, checks.c.source, checks.c.target)
_NEWEST = select(func.max(checks.c.id).label("id"), func.count().label("checks")).group_by(*_KEY).subquery()
_LATEST = select(checks, _NEWEST.c.checks).join(_NEWEST, checks.c.id == _NEWEST.c.id).order_by(*_KEY)


def record(
    tx: Transaction, row: Record, source: str, target: str, model: str, rmse: float, unconverted: float
) -> None:
    """Add the error on one exam, whose source series is ``row``, and report it if it has risen."""
    key = {"scanner": row.scanner or row.sender, "source": source, "target": target}
    same = [checks.c[name] == value for name, value in key.items()]
    last = tx.execute(select(checks).where(*same).order_by(checks.c.id.desc()).limit(1)).first()
    start = tx.execute(select(func.max(checks.c.id)).where(*same, checks.c.accepted)).scalar() or 0
    sound = (*same, checks.c.id >= start, ~checks.c.risen)
    # A new model is held to the baseline of the one before, until it has its own.
    before = tx.execute(select(checks.c.model).where(*sound).order_by(checks.c.id.desc()).limit(1)).scalar()
    query = select(checks.c.rmse / checks.c.unconverted_rmse).where(*sound, checks.c.model == before)
    usual = tx.execute(query.order_by(checks.c.id).limit(_BASELINE_EXAMS)).scalars().all()
    baseline = median(usual) if usual else None
    if baseline is None:
        limit = 1.0  # no better than leaving the image alone
    else:
        limit = max(
            baseline * (_RISE if len(usual) >= _SETTLED_EXAMS else _EARLY_RISE), baseline + _LEAST_RISE
        )
        limit = min(limit, 1.0) if baseline < 1 else limit
    risen = rmse / unconverted > limit
    measured: dict[str, Any] = {"rmse": round(rmse, 3), "unconverted_rmse": round(unconverted, 3)}
    values = key | measured | {"time": timestamp(), "model": model, "baseline": baseline, "risen": risen}
    check = _described(tx.execute(checks.insert().values(values).returning(checks)).one())
    tx.audit(Event.CHECKED, row, model=model, **(key | measured))
    if risen and not (last and last.risen):
        log.error("%s", in_words(check))
        tx.audit(Event.DRIFT, model=model, reason=in_words(check), **key)


def summary(connection: Connection) -> list[dict[str, Any]]:
    """The latest check of each scanner and conversion, with how many there have been."""
    return [_described(row) for row in connection.execute(_LATEST)]


def accept(tx: Transaction, scanner: str | None) -> int:
    """Take each risen error as the new baseline, and return how many there were."""
    risen = [row for row in tx.execute(_LATEST).all() if row.risen and scanner in (None, row.scanner)]
    for row in risen:
        tx.execute(checks.update().where(checks.c.id == row.id).values(risen=False, accepted=True))
        about = {"scanner": row.scanner, "source": row.source, "target": row.target}
        tx.audit(Event.ACCEPTED, model=row.model, user=tx.user, **about)
    return len(risen)


def in_words(check: dict[str, Any]) -> str:
    usual = "" if check["baseline"] is None else f", where {check['baseline']:.0%} is usual"
    return (
        f"{check['source']} to {check['target']} on {check['scanner']} is off by {check['rmse']:.1f} HU: "
        f"{check['ratio']:.0%} of the difference between the kernels{usual}"
    )


def _described(row: Record) -> dict[str, Any]:
    check = {key: value for key, value in row._asdict().items() if key not in ("id", "accepted")}
    return check | {"ratio": row.rmse / row.unconverted_rmse}
