"""One beta of one series, for a person at the viewer. What is sent is what was shown."""

from dataclasses import dataclass

from sqlalchemy import Connection, exists, select

from dicomnode.jobs import lifecycle
from dicomnode.jobs.models import keep_model
from dicomnode.jobs.planning import add_job, conversion_columns, convertible
from dicomnode.receiving.arrival import Arrival, read_arrival
from dicomnode.records import pauses
from dicomnode.records.actions import require_convertible
from dicomnode.records.database import NotPossible, Record, Transaction
from dicomnode.records.events import Event
from dicomnode.records.folder import DataFolder
from dicomnode.records.schema import JobState, images, jobs, outputs, series, tasks
from dicomnode.rules import decide
from dicomnode.rules.rule import Rule
from dicomnode.settings import Settings
from engine.kernels.body_parts import BodyPart
from engine.kernels.conversion import Conversion
from engine.kernels.names import parse_kernel
from engine.kernels.repertoire import Repertoire
from engine.kernels.targets import parse_target
from engine.models.info import SHARP, SOFT, ModelInfo, read_model_info
from engine.writing.plan import Plan, plan_series

RULE = "(viewer)"  # stands for the rule in the audit, and for `pause` and `cancel`
_PRIORITY = 1_000_001  # above every rule, since a person is waiting


@dataclass(frozen=True)
class _Basis:
    row: Record
    arrival: Arrival
    model: ModelInfo
    conversion: Conversion
    body_part: BodyPart | None
    rule: Rule | None  # today's rule for the series


def beta_conversion(
    connection: Connection,
    settings: Settings,
    folder: DataFolder,
    series_id: int,
    beta: float,
    job_id: int | None = None,
) -> tuple[ModelInfo, Conversion]:
    """On the path of a job, with its model. With no job, on the path that a rule's beta would mean today."""
    basis = _basis(connection, settings, folder, series_id, beta, job_id)
    return basis.model, basis.conversion


def send_beta(
    tx: Transaction,
    settings: Settings,
    folder: DataFolder,
    series_id: int,
    beta: float,
    destination: str,
    job_id: int | None = None,
) -> str:
    """Queue the series at this beta, as a rule would, and return a sentence for the person who asked."""
    if destination not in settings.destinations:
        raise NotPossible(
            f"found the destination {destination!r}; expected one of {sorted(settings.destinations)}"
        )
    basis = _basis(tx.connection, settings, folder, series_id, beta, job_id)
    row, conversion = basis.row, basis.conversion
    _check(tx, basis)
    plan = plan_series(basis.arrival.header, basis.model, conversion, body_part=basis.body_part, run=row.run)
    versions = select(series.c.id).where(series.c.uid == row.uid).correlate(None)
    plans = [
        (job, Plan.from_json(job.plan))
        for job in tx.execute(select(jobs).where(jobs.c.series_id.in_(versions)))
    ]
    same = [job for job, other in plans if other.series_uid == plan.series_uid and _is_whole(tx, job)]
    if same:  # so a second click makes no second series
        job = same[-1]
        _extend(tx, job, destination)
    else:
        if any(
            plan.series_uid == other.series_uid or plan.series_number == other.series_number
            for _, other in plans
        ):
            lifecycle.update_series(tx, row.id, run=(run := lifecycle.next_run(tx, row.uid)))
            plan = plan_series(
                basis.arrival.header, basis.model, conversion, body_part=basis.body_part, run=run
            )
        keep_model(folder, basis.model)
        asked = {"rule": RULE, "priority": _PRIORITY, "destinations": [destination], "state": JobState.OPEN}
        job = add_job(tx, row, basis.arrival.kernel, conversion_columns(plan) | asked)
    detail = {"target": job.target, "beta": conversion.beta, "grade": conversion.grade}
    tx.audit(Event.REQUESTED, row, job, peer=destination, user=tx.user, **detail)
    stopped = {("destination", destination), ("rule", job.rule)}
    waits = [
        f"{one['kind']} {one['name']}"
        for one in pauses.paused(tx.connection)
        if (one["kind"], one["name"]) in stopped
    ]
    when = f"once {' and '.join(waits)} is resumed" if waits else "now"
    number = Plan.from_json(job.plan).series_number
    return f"Beta {conversion.beta:g} goes to {destination} {when}, as series {number}."


def _basis(
    connection: Connection,
    settings: Settings,
    folder: DataFolder,
    series_id: int,
    beta: float,
    job_id: int | None,
) -> _Basis:
    target = parse_target({"beta": beta})
    assert target.beta is not None
    row = connection.execute(select(series).where(series.c.id == series_id)).first()
    job = connection.execute(select(jobs).where(jobs.c.id == job_id, jobs.c.series_id == series_id)).first()
    if row is None or (job is None and job_id is not None):
        raise NotPossible("found no such series or conversion; it may have been purged")
    names = select(images.c.name).where(*convertible(series_id)).order_by(images.c.id).limit(1)
    name = connection.scalar(names.where(images.c.kernel == job.kernel) if job else names)
    if name is None or not (folder.images / name).exists():
        raise NotPossible(
            "the series has no image here that can be converted; if retention has removed them, send it again"
        )
    arrival = read_arrival(folder.images / name)
    taken_by = job.rule if job and job.rule != RULE else decide(settings, arrival.header, row.sender).rule
    rule = next((rule for rule in settings.rules if rule.name == taken_by), None)
    if job is not None:
        plan = Plan.from_json(job.plan)
        model, like, part = read_model_info(folder.model(job.model)), plan.conversion, plan.body_part
    else:
        context = {"model": settings.model, "catalogue": settings.catalogue}
        plain = rule or Rule.model_validate({"name": RULE, "convert_to": "soft"}, context=context)
        # The source itself is no target, so the ends are asked for too.
        targets = (target, *(parse_target({"beta": end}) for end in (SHARP, SOFT)))
        only = settings.model_copy(update={"rules": (plain.model_copy(update={"convert_to": targets}),)})
        decision = decide(only, arrival.header, row.sender, any_age=True)
        if not decision.conversions or (first := decision.conversions[0].conversion) is None:
            raise NotPossible(f"the series cannot be converted: {decision.reason}")
        model, like, part = plain.model, first, decision.body_part
    source = parse_kernel(str(like.source_kernel))
    conversion = Repertoire(model, settings.catalogue).along(source, like.path, target.beta)
    return _Basis(row, arrival, model, conversion, part, rule)


def _check(tx: Transaction, basis: _Basis) -> None:
    row, conversion = basis.row, basis.conversion
    if conversion.beta == conversion.alpha:
        raise NotPossible(f"beta {conversion.beta:g} is the series' own kernel; expected another beta")
    if conversion.grade == "estimated" and not (basis.rule and basis.rule.allow_estimated):
        raise NotPossible(
            f"the conversion is estimated: {conversion.caution}; calibrate this pair of kernels, or give the "
            "rule for this series `allow_estimated: true`"
        )
    held = exists().where(jobs.c.series_id == row.id, jobs.c.state == JobState.HELD)
    if tx.execute(select(held)).scalar():
        raise NotPossible("these images came again under another patient; send the corrected series instead")
    require_convertible(tx, row)


def _is_whole(tx: Transaction, job: Record) -> bool:
    """Whether every image of a job is on disk or still to be made."""
    made = select(outputs.c.sop_uid).where(outputs.c.job_id == job.id)
    missing = exists().where(
        *convertible(job.series_id),
        images.c.kernel == job.kernel,
        images.c.sop_uid.not_in(made),
        images.c.id.not_in(select(tasks.c.image_id).where(tasks.c.job_id == job.id)),
    )
    return job.state in (JobState.OPEN, JobState.RELEASED) and not tx.execute(select(missing)).scalar()


def _extend(tx: Transaction, job: Record, destination: str) -> None:
    if destination in job.destinations:
        raise NotPossible(
            f"{job.target} of this series has been sent to {destination} already, or is on its way"
        )
    lifecycle.update_job(
        tx, job.id, destinations=[*job.destinations, destination], skip_existing=False, hours=None
    )
    lifecycle.deliver(tx, job, destination, outputs.c.released)
