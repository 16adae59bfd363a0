"""The tables. A change here needs a migration in ``migrations/versions``.

Columns that hold a deadline count seconds of the node's own clock (``clock.py``), never of the wall clock.
"""

from enum import StrEnum

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Float,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)

REVISION = "0002"

metadata = MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "pk": "pk_%(table_name)s",
    }
)


class ImageState(StrEnum):
    TAKEN = "taken"  # part of the jobs for its series and kernel
    UNMATCHED = "unmatched"  # convertible, but no rule has picked its series
    SKIPPED = "skipped"  # CT that is never converted, such as a localizer
    DAMAGED = "damaged"  # its header cannot be read, so its series is not sent
    FOREIGN = "foreign"  # not CT, or this software's own output
    DUPLICATE = "duplicate"  # a resend of an image that is still here
    REPLACED = "replaced"  # a resend has taken its place


CURRENT = (ImageState.TAKEN, ImageState.UNMATCHED, ImageState.SKIPPED, ImageState.DAMAGED)
CONVERTIBLE = (ImageState.TAKEN, ImageState.UNMATCHED)


class JobState(StrEnum):
    OPEN = "open"  # converting, or waiting for its series to be complete
    RELEASED = "released"  # every output is in the outbox or delivered; a late slice opens it again
    FAILED = "failed"  # waits for a resend or `retry`
    HELD = "held"  # its patient was corrected
    CANCELLED = "cancelled"
    ESTIMATED = "estimated"  # its grade keeps it from being sent; waits for a calibration or the rule's leave
    SKIPPED = "skipped"  # the scanner has sent the target itself; a late slice opens it again


class PairState(StrEnum):
    FOUND = "found"  # two kernels at the same places; their pixels are still to be compared
    CONFIRMED = "confirmed"  # one acquisition; the self-check is still to convert it
    CHECKED = "checked"
    REJECTED = "rejected"  # another breath or contrast phase, or it could not be read


class DeliveryState(StrEnum):
    PENDING = "pending"
    PARKED = "parked"  # refused for good; waits for `retry`
    HELD = "held"  # its patient was corrected
    UNCONFIRMED = "unconfirmed"  # stored, and kept until the destination commits to it


UNSENT = (DeliveryState.PENDING, DeliveryState.PARKED, DeliveryState.HELD)


class FetchState(StrEnum):
    WAITING = "waiting"
    DONE = "done"
    SKIPPED = "skipped"
    FAILED = "failed"
    CANCELLED = "cancelled"


def _where_set(name: str, *columns: str) -> Index:
    """An index of only those rows in which the first column has a value."""
    return Index(name, *columns, sqlite_where=text(f"{columns[0]} IS NOT NULL"))


# What a running node tells the command line and its own next start: the clock, and what is wrong.
facts = Table(
    "facts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", JSON, nullable=False),
)

# The only patient identifiers in the database. Rows can be purged, so other tables name them by number.
subjects = Table(
    "subjects",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("study_uid", Text, nullable=False, index=True),
    Column("patient_id", Text, nullable=False, index=True),
    Column("patient_name", Text, nullable=False),
    Column("accession", Text, nullable=False, index=True),
    Column("identity", Text, nullable=False),  # equal for the images of one patient
    Column("last_seen", Text, nullable=False, index=True),
    Column("study_date", Text, index=True),  # YYYYMMDD
    Column("description", Text),
    sqlite_autoincrement=True,
)

# One patient's version of a series. A conflict gives the same UID a second row.
series = Table(
    "series",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("uid", Text, nullable=False, index=True),
    Column("study_uid", Text, nullable=False),
    Column("subject_id", ForeignKey("subjects.id"), nullable=False, index=True),
    Column("sender", Text, nullable=False),
    Column("run", Integer, nullable=False),  # gives its next jobs their own UIDs and SeriesNumber
    Column("image_count", Integer, nullable=False, default=0),
    Column("deadline", Float),  # complete at this time; null once it is
    Column("interrupted", Boolean, nullable=False, default=True),  # no release followed its last image
    Column("touched", Float),  # retention counts from here; null once its files are gone
    Column("gaps", Text),
    Column("alert", Text),
    Column("rerun_by", Text),  # the user who asked for a rerun that has not started yet
    Column("received", Text),  # UTC, when its first image came
    Column("scanner", Text),
    Column("number", Integer),
    Column("description", Text),
    Column("to_pair", Boolean),  # true until the self-check has looked for its twins; then null
    _where_set("ix_series_to_pair", "to_pair"),
    _where_set("ix_series_deadline", "deadline"),
    _where_set("ix_series_touched", "touched"),
    _where_set("ix_series_gaps", "gaps"),
    _where_set("ix_series_alert", "alert"),
    _where_set("ix_series_rerun_by", "rerun_by"),
    sqlite_autoincrement=True,
)

# Each received object. The row outlives the file, so that a resend is still known.
images = Table(
    "images",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("series_id", ForeignKey("series.id", ondelete="CASCADE"), nullable=False),
    Column("name", Text, nullable=False),  # of its file in images/
    Column("kept", Boolean, nullable=False),  # whether that file exists
    Column("sop_uid", Text, nullable=False, index=True),
    Column("state", Text, nullable=False),
    Column("reason", Text),  # why it was not converted
    Column("kernel", Text, nullable=False),  # as the header gives it; empty if it gives none
    Column("size", Integer, nullable=False),  # bytes of one image derived from it, roughly
    Column("instance_number", Integer),
    Column("position", Float),  # mm along the normal of the slice
    Column("digest", Text),  # of the decoded pixels, once something has decoded them
    Column("place", Text),  # equal for two reconstructions of one slice
    UniqueConstraint("name"),
    Index(None, "series_id", "reason"),
    sqlite_autoincrement=True,
)

# One derived series: the images of one kernel in one series, under one plan and one model.
jobs = Table(
    "jobs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("series_id", ForeignKey("series.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("kernel", Text, nullable=False),
    Column("rule", Text, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("hours", Text),
    Column("model", Text, nullable=False),  # the hash, which names its copy in models/
    Column("target", Text, nullable=False),
    Column("plan", Text, nullable=False),
    Column("destinations", JSON, nullable=False),
    Column("state", Text, nullable=False, index=True),
    Column("crashes", Integer, nullable=False, default=0),  # in a row
    Column("error", Text),
    Column("offered", Boolean, nullable=False, default=False),  # a destination may hold some of it
    Column("created", Text),  # UTC
    Column("asked", Text),  # the target as the rule words it
    Column("decided_by", Text),  # the UID of the image that the rule matched
    Column("grade", Text),
    Column("withheld", Text),  # why that grade may not be sent
    Column("skip_existing", Boolean),  # it is not sent if the scanner sends the target itself
    sqlite_autoincrement=True,
)

# The conversions still to do.
tasks = Table(
    "tasks",
    metadata,
    Column("job_id", ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("image_id", ForeignKey("images.id", ondelete="CASCADE"), primary_key=True, index=True),
    sqlite_with_rowid=False,
)

# The derived images that are on disk.
outputs = Table(
    "outputs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("job_id", ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False),
    Column("file", Text, nullable=False),  # from the data folder
    Column("sop_uid", Text, nullable=False),  # of its source
    Column("derived_uid", Text, nullable=False),
    Column("released", Boolean, nullable=False, default=False),
    Index(None, "job_id", "released"),
)

# The outboxes. A row goes when its destination has stored the file.
deliveries = Table(
    "deliveries",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("destination", Text, nullable=False),
    Column("series_id", ForeignKey("series.id"), nullable=False, index=True),
    Column("job_id", ForeignKey("jobs.id"), index=True),  # null for a forwarded object
    Column("file", Text, nullable=False),
    Column("sop_uid", Text, nullable=False),
    Column("derived_uid", Text),
    Column("state", Text, nullable=False, default=DeliveryState.PENDING),
    Column("rank", Integer, nullable=False),  # the lowest goes first
    Column("tries", Integer, nullable=False, default=0),
    Column("error", Text),
    Column("stored_class", Text),  # these two are as the destination knows the object
    Column("stored_uid", Text),
    Column("transaction_uid", Text),  # of the last request for commitment
    Column("deadline", Float),  # when to ask for commitment or, once asked, to stop waiting
    Column("asks", Integer, nullable=False, default=0, server_default="0"),
    Index(None, "state", "destination", "rank"),
    _where_set("ix_deliveries_transaction_uid", "transaction_uid"),
    sqlite_autoincrement=True,
)

destinations = Table(
    "destinations",
    metadata,
    Column("name", Text, primary_key=True),
    Column("sent", Integer, nullable=False, default=0),
    Column("last_sent", Text),
    Column("failures", Integer, nullable=False, default=0),  # in a row
    Column("next_try", Float),
    Column("error", Text),
    Column("down", Boolean, nullable=False, default=False, server_default="0"),  # and not yet audited as up
)

# The rules and destinations that an administrator has stopped.
pauses = Table(
    "pauses",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("user", Text, nullable=False),
    Column("since", Text, nullable=False),
)

# What `fetch` has asked for: a study, which the fetcher turns into one row for each of its series.
fetches = Table(
    "fetches",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("request", Text, nullable=False, index=True),  # shared by the rows of one command or scheduled run
    Column("time", Text, nullable=False),
    Column("user", Text),  # null for a scheduled run
    Column("source", Text, nullable=False),
    Column("study_uid", Text, nullable=False, index=True),
    Column("series_uid", Text, index=True),  # null for a study
    Column("state", Text, nullable=False, index=True),
    Column("hours", Text),
    Column("rate", Float),  # images a second
    Column("images", Integer),
    Column("tries", Integer, nullable=False, default=0),
    Column("next_try", Float),
    Column("reason", Text),
    sqlite_autoincrement=True,
)

# Two kernels of one study with slices at the same places. The first is the one that sorts first.
pairs = Table(
    "pairs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("first_id", ForeignKey("series.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("first_kernel", Text, nullable=False),
    Column("second_id", ForeignKey("series.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("second_kernel", Text, nullable=False),
    Column("state", Text, nullable=False, index=True),
    Column("found", Float, nullable=False),
    Column("images", Integer, nullable=False),  # of both, at the shared places, when it was found
    Column("first_covered", Boolean, nullable=False, default=False),  # each slice compared had its partner
    Column("second_covered", Boolean, nullable=False, default=False),
    Column("measured", Boolean, nullable=False, default=False),  # an exam counts once in the history
    Column("kept", Boolean, nullable=False, default=False, index=True),  # it has a folder in pairs/
    sqlite_autoincrement=True,
)

# The self-check's history: the error of one conversion on one exam. It names no patient.
checks = Table(
    "checks",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("time", Text, nullable=False),
    Column("scanner", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("rmse", Float, nullable=False),  # HU
    Column("unconverted_rmse", Float, nullable=False),
    Column("baseline", Float),  # the usual ratio of the two, when this one was measured
    Column("risen", Boolean, nullable=False),
    Column("accepted", Boolean, nullable=False, default=False),  # the baseline starts anew with it
    Index(None, "scanner", "source", "target"),
    sqlite_autoincrement=True,
)

# Append-only: triggers refuse UPDATE and DELETE. Each hash covers its row and the hash before it.
audit = Table(
    "audit",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("time", Text, nullable=False),  # UTC, ISO 8601
    Column("event", Text, nullable=False),
    Column("subject_id", Integer),
    Column("study_uid", Text),
    Column("series_uid", Text),
    Column("sop_uid", Text),
    Column("derived_uid", Text),
    Column("peer", Text),  # the sender's AE title, or the destination's name
    Column("rule", Text),
    Column("model", Text),
    Column("detail", Text, nullable=False),  # a JSON object
    Column("hash", Text, nullable=False),
    *(
        _where_set(f"ix_audit_{column}", column)
        for column in ("subject_id", "study_uid", "series_uid", "sop_uid", "derived_uid")
    ),
    # Each of these matches much of the trail, and a mix of them may match none. One narrow copy of them all,
    # read from its newest end, answers any mix without visiting the rows.
    Index("ix_audit_search", "id", "event", "time", "peer", "rule", "model"),
    sqlite_autoincrement=True,
)

# How many audit rows each event has, so that `status` need not count them.
totals = Table(
    "totals",
    metadata,
    Column("event", Text, primary_key=True),
    Column("total", Integer, nullable=False),
)
