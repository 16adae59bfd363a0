"""``dicomnode serve``: the node's main process, which alone writes the records while it runs.

Everything happens on one thread, fed by a queue: messages from the children, ticks, and signals.
"""

import logging
import os
import signal
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from sqlalchemy.exc import OperationalError

from dicomnode.jobs.queue import owed_bytes
from dicomnode.network.scp import ServerSettings
from dicomnode.receiving.receiver import CannotListen, Listening, Orders
from dicomnode.records import retention
from dicomnode.records.clock import timestamp
from dicomnode.records.database import Database, Transaction
from dicomnode.records.events import Event
from dicomnode.records.folder import DataFolder
from dicomnode.service.children import Child, Exited
from dicomnode.service.logs import start_logging
from dicomnode.service.stages import Stages
from dicomnode.service.ticks import Tick, Ticks
from dicomnode.settings import Settings, SettingsWatcher
from engine.errors import DicomnodeError, ModelFileError

log = logging.getLogger(__name__)

_RECOVERY_SECONDS = 1.0
_RECEIVER_PATIENCE = _FINISHING_SECONDS = 3
_HEADROOM = 1.25  # retention makes this much more room than the receiver needs, so that it need not refuse


def serve(config: Path) -> None:
    start_logging()
    watcher = SettingsWatcher(config)
    os.umask(0o077)
    folder = DataFolder(watcher.current.node.data_dir)
    folder.create()
    with folder.claim() as claim, closing(Database(folder, upgrade=True)) as database:
        Node(watcher, folder, claim, database).run()


class Node:
    def __init__(self, watcher: SettingsWatcher, folder: DataFolder, claim: int, database: Database) -> None:
        self._watcher = watcher
        self._folder = folder
        self._claim = claim
        self._database = database
        self._calls: SimpleQueue[Callable[[], None]] = SimpleQueue()  # safe inside a signal handler too
        self._receiver = Child("dicomnode.receiving.receiver", claim, self._posting(self._from_receiver))
        self._stages = Stages(folder, claim, self._calls.put)
        self._orders: Orders | None = None
        self._owed = 0
        self._listening = self._has_listened = self._stopping = False
        self._due = {Tick.RETRIES}
        self._resume_at = 0.0
        self._problems: dict[str, str | None] = {}
        self._published: dict[str, Any] = {}
        self._started = timestamp()
        self._notes: list[tuple[Event, dict[str, Any]]] = [(Event.STARTED, {"version": version("dicomnode")})]

    @property
    def _settings(self) -> Settings:
        return self._watcher.current

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._calls.put(self._stop))
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # edits are taken up without it
        for note in self._settings.notes():
            log.warning("%s", note)
        ticks = Ticks(self._posting(self._on_tick))
        try:
            while not self._stopping:
                self._attempt(self._turn)
                self._take_calls(wait=not self._stages.urgent or time.monotonic() < self._resume_at)
                if (jump := ticks.follow_clock()) is not None:
                    log.warning("the clock moved by %+.0f s; no deadline moves with it", jump)
                    self._notes.append((Event.CLOCK, {"moved_seconds": round(jump)}))
        finally:
            ticks.stop()
            self._receiver.stop(_RECEIVER_PATIENCE)
            self._stages.stop_children()
        self._take_calls(wait=False)
        self._attempt(self._finish)
        log.info("stopped")

    def _finish(self) -> None:
        """Record the children's last words. What stays in the inbox is found at the next start."""
        give_up = time.monotonic() + _FINISHING_SECONDS
        self._step()
        while self._stages.urgent and time.monotonic() < give_up:
            self._step()
        self._stages.digests.stop()
        with self._database.writing() as tx:
            tx.audit(Event.STOPPED)

    def _posting(self, handler: Callable[[Any], None]) -> Callable[[object], None]:
        return lambda message: self._calls.put(partial(handler, message))

    def _take_calls(self, *, wait: bool) -> None:
        with suppress(Empty):
            self._calls.get(block=wait, timeout=1)()
            while True:
                self._calls.get_nowait()()

    def _stop(self) -> None:
        self._stopping = True

    def _on_tick(self, tick: Tick) -> None:
        self._due.add(tick)

    def _attempt(self, action: Callable[[], None]) -> None:
        """If the disk fails a write, start again from what the records hold. The receiver stays up."""
        if time.monotonic() < self._resume_at:
            return
        try:
            action()
        except (OperationalError, OSError, ModelFileError) as error:
            log.error(
                "cannot write to %s: %s; trying again", self._folder.root, getattr(error, "orig", error)
            )
            self._stages.stop_children()
            self._stages = Stages(self._folder, self._claim, self._calls.put)
            self._published = {}
            self._resume_at = time.monotonic() + _RECOVERY_SECONDS

    def _turn(self) -> None:
        due, self._due = self._due, set()
        now = self._database.clock.now()
        stepping = (
            self._stages.urgent
            or Tick.RETRIES in due
            or (Tick.COMPLETION in due and self._stages.has_work(now))
        )
        if stepping:
            self._reload()  # first, so that what is pushed right after an edit meets the new rules
            self._instruct_receiver()
        if Tick.RETENTION in due:
            with self._database.writing() as tx:
                node = self._settings.node
                retention.sweep(tx, self._folder, node.retention, round(_HEADROOM * self._needed_space()))
        if stepping:
            self._step(count_owed=Tick.RETRIES in due)
            self._stages.start_children(self._settings)

    def _step(self, *, count_owed: bool = False) -> None:
        with self._database.writing() as tx:
            for event, detail in self._notes:
                tx.audit(event, **detail)
            self._stages.step(tx, self._settings)
            if count_owed:
                self._owed = owed_bytes(tx)
            self._publish(tx)
        self._notes.clear()

    def _needed_space(self) -> int:
        return self._settings.node.min_free_space + self._owed

    def _reload(self) -> None:
        if (reload := self._watcher.refresh()) is None:
            return
        if reload.error is not None:
            self._problem(
                "edit", f"the edited configuration is not in use; the last good one is: {reload.error}"
            )
            self._notes.append((Event.SETTINGS, {"taken": False, "reason": "the edit has a mistake"}))
            return
        keys = ", ".join(reload.needs_restart)
        log.info("took up the edited configuration")
        self._problem("edit", None)
        self._problem("restart", f"{keys} changed, which takes effect after a restart" if keys else None)
        self._notes.append(
            (Event.SETTINGS, {"taken": True, "rules": [rule.name for rule in self._settings.rules]})
        )

    def _instruct_receiver(self) -> None:
        node = self._settings.node
        server = ServerSettings(
            ae_title=node.ae_title,
            host=node.host,
            port=node.port,
            senders=self._settings.senders,
            tls=node.tls,
            limits=node.limits,
        )
        orders = Orders(self._folder, server, self._needed_space())
        if self._receiver.due:
            self._receiver.start()
            self._orders = None
        if orders != self._orders:
            self._orders = orders
            self._receiver.send(orders)
        short = self._folder.free_bytes() < orders.needed_space
        self._problem(
            "disk", "the disk is short of space, so images are refused with status A700" if short else None
        )

    def _from_receiver(self, message: Any) -> None:
        node = self._settings.node
        match message:
            case Listening():
                self._listening = self._has_listened = self._stages.urgent = True
                self._receiver.trust()
                self._problem("port", None)
                log.info("%s listening on %s:%d", node.ae_title, node.host, node.port)
            case CannotListen(reason):
                if not self._has_listened:
                    raise DicomnodeError(reason)
                self._problem("port", reason)
            case Exited():
                self._listening = False
                if not self._stopping:
                    log.warning("the receiver died (%s); starting another", message)
                    self._receiver.forget()
                    self._stages.receiver_lost()
                    self._stages.urgent = True
            case _:
                self._stages.from_receiver(message)

    def _problem(self, kind: str, text: str | None) -> None:
        if text is not None and text != self._problems.get(kind):
            log.error("%s", text)
        self._problems[kind] = text

    def _publish(self, tx: Transaction) -> None:
        """Store what `status` cannot work out from the other tables."""
        settings, stages = self._settings, self._stages
        children = {"receiver": self._receiver, "worker": stages.worker, "sender": stages.sender}
        facts = {
            **{key: getattr(settings.node, key) for key in ("ae_title", "host", "port")},
            "started": self._started,
            "ready": self._listening,
            "processes": {"node": os.getpid()} | {name: child.pid for name, child in children.items()},
            "destinations": list(settings.destinations),
            "models": sorted({rule.model.hash for rule in settings.rules}),
            "problems": [text for text in (*self._problems.values(), stages.worker_problem) if text],
        }
        if facts != self._published:
            tx.set_fact("node", facts)
            self._published = facts
