"""Opening the database, and the one way to write to it.

SQLite before 3.51.3 can damage a WAL database when two connections write or checkpoint at the same instant.
So a writer holds a file lock from BEGIN to the end of its checkpoint, and readers open it read-only.
"""

import fcntl
import json
import os
import pwd
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, NullPool, Row, create_engine, inspect, select, text
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.event import listen
from sqlalchemy.exc import DatabaseError

from dicomnode.records import audit
from dicomnode.records.clock import NodeClock, timestamp
from dicomnode.records.events import Event
from dicomnode.records.folder import DataFolder
from dicomnode.records.schema import REVISION, facts, metadata
from engine.errors import DicomnodeError

MIGRATIONS = Path(__file__).with_name("migrations")

_WRITER_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "foreign_keys = ON",
    "secure_delete = ON",  # purged identifiers leave the file, not only the table
    "cache_size = -16000",
    "journal_size_limit = 16777216",
)
_SET_FACT = insert(facts).on_conflict_do_update(
    index_elements=[facts.c.name], set_={"value": insert(facts).excluded.value}
)


Record = Row[*tuple[Any, ...]]  # a row of any shape


class RecordsError(DicomnodeError):
    """The database cannot be used as it is."""


class NotPossible(DicomnodeError):
    """The records do not allow what was asked."""


class Transaction:
    """Changes that reach the disk together with their audit rows, or not at all."""

    def __init__(self, connection: Connection, now: float, user: str | None = None) -> None:
        self.connection = connection
        self.execute = connection.execute
        self.now = now  # on the node's clock
        self.entries: list[dict[str, Any]] = []
        self.follow_ups: list[Callable[[], object]] = []
        self._user = user

    @property
    def user(self) -> str:
        """Who acts: a console's login, or else the user of the operating system."""
        try:
            return self._user or os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name
        except KeyError:  # a container can run as a user with no name
            return str(os.getuid())

    def audit(
        self,
        event: Event,
        series: Record | None = None,
        job: Record | None = None,
        *,
        sop_uid: str | None = None,
        derived_uid: str | None = None,
        peer: str | None = None,
        rule: str | None = None,
        model: str | None = None,
        **detail: object,
    ) -> None:
        """Record an event. Nothing given here may name a patient: the chain cannot be purged."""
        entry: dict[str, Any] = {
            "time": timestamp(),
            "event": event.value,
            "sop_uid": sop_uid,
            "derived_uid": derived_uid,
            "peer": peer,
            "rule": job.rule if job else rule,
            "model": job.model if job else model,
            "detail": json.dumps({key: value for key, value in detail.items() if value is not None}),
        }
        if series is not None:
            entry |= {
                "subject_id": series.subject_id,
                "study_uid": series.study_uid,
                "series_uid": series.uid,
            }
        self.entries.append(entry)

    def after_commit(self, action: Callable[[], object]) -> None:
        self.follow_ups.append(action)

    def set_fact(self, name: str, value: object) -> None:
        self.execute(_SET_FACT, {"name": name, "value": value})


class Database:
    """The writing side. ``upgrade`` is for the node, which alone may create or migrate the tables."""

    def __init__(self, folder: DataFolder, *, upgrade: bool = False) -> None:
        if not upgrade:
            _require(folder)
        with ExitStack() as stack, _explained(folder):
            self._lock = os.open(folder.root / "write.lock", os.O_RDWR | os.O_CREAT, 0o600)
            stack.callback(os.close, self._lock)
            with self._locked():
                self.connection = _engine(folder, "rwc", "BEGIN IMMEDIATE", _WRITER_PRAGMAS).connect()
            stack.callback(self._disconnect)
            with self._locked(), self.connection.begin():
                if upgrade and _revision(self.connection) != REVISION:
                    _migrate(self.connection)
                _check_revision(self.connection, folder)
                self.clock = NodeClock(read_facts(self.connection).get("clock"))
            self._opened = stack.pop_all()

    def close(self) -> None:
        self._opened.close()

    @contextmanager
    def writing(self, user: str | None = None) -> Iterator[Transaction]:
        with self._locked(), self.connection.begin():
            transaction = Transaction(self.connection, self.clock.now(), user)
            yield transaction
            if transaction.entries:
                audit.append(self.connection, transaction.entries)
                transaction.set_fact("clock", self.clock.reading())
        for action in transaction.follow_ups:
            action()

    def version(self) -> int:
        """A number that changes when another process has written. It costs next to nothing."""
        cursor = self.connection.connection.cursor()
        cursor.execute("PRAGMA data_version")
        return int(cursor.fetchall()[0][0])

    def scrub(self) -> bool:
        """Empty the write-ahead log, which holds old copies of deleted rows. False if a reader needs it."""
        with self._locked():
            cursor = self.connection.connection.cursor()
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            return not cursor.fetchall()[0][0]

    def _disconnect(self) -> None:
        with self._locked():  # the last connection to close makes a checkpoint
            self.connection.close()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._lock, fcntl.LOCK_UN)


@contextmanager
def writing(folder: DataFolder, *, user: str | None = None, scrub: bool = False) -> Iterator[Transaction]:
    """One transaction for a command, whether or not the node is running."""
    with closing(Database(folder)) as database, _explained(folder):
        with database.writing(user) as transaction:
            yield transaction
        if scrub and not database.scrub():
            raise RecordsError(
                "the change is made, but a reader such as `dicomnode audit --all` keeps old rows in the "
                "database's log; run this command again when it has finished"
            )


@contextmanager
def reading(folder: DataFolder, *, required: bool = False) -> Iterator[Connection]:
    """A consistent view that never holds up the node. Where no node has run yet, the tables are empty."""
    if required:
        _require(folder)
    with _explained(folder):
        if folder.database.exists():
            with _engine(folder, "ro", "BEGIN", ()).connect() as connection:
                if _revision(connection) is not None:
                    _check_revision(connection, folder)
                    yield connection
                    return
        with create_engine("sqlite://", poolclass=NullPool).connect() as connection:
            metadata.create_all(connection)
            yield connection


def read_facts(connection: Connection) -> dict[str, Any]:
    return {row.name: row.value for row in connection.execute(select(facts))}


@lru_cache(16)  # an engine keeps no connection, only its compiled statements, which are slow to make
def _engine(folder: DataFolder, mode: str, begin: str, pragmas: tuple[str, ...]) -> Engine:
    def connect() -> sqlite3.Connection:
        address = f"{folder.database.absolute().as_uri()}?mode={mode}"
        connection = sqlite3.connect(address, uri=True, isolation_level=None, timeout=10)
        for pragma in pragmas:
            connection.execute(f"PRAGMA {pragma}")
        return connection

    # hide_parameters: a failed statement must not carry a patient's name into a log.
    engine = create_engine("sqlite://", creator=connect, poolclass=NullPool, hide_parameters=True)
    listen(engine, "begin", lambda connection: connection.exec_driver_sql(begin))
    return engine


@contextmanager
def _explained(folder: DataFolder) -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        raise RecordsError(
            f"cannot use the database {folder.database}: {error.orig}; check that its disk has room and that "
            "you are the node's user, and restore it from a backup if it is damaged"
        ) from error


def _require(folder: DataFolder) -> None:
    if not folder.database.exists():
        raise RecordsError(f"there is no database in {folder.root}: no node has run there yet")


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def _check_revision(connection: Connection, folder: DataFolder) -> None:
    found = _revision(connection) or "0000"
    if found != REVISION:
        cure = "upgrade dicomnode" if found > REVISION else "start the node once, which upgrades it"
        raise RecordsError(f"{folder.database} has format {found}, and this release uses {REVISION}; {cure}")


def _migrate(connection: Connection) -> None:
    from alembic import command  # slow to import, and needed once in a release
    from alembic.config import Config

    if (_revision(connection) or "") < REVISION:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, "head")
