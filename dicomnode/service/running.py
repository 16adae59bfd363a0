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

from dicomnode.jobs.models import pin_model
from dicomnode.jobs.queue import owed_bytes
from dicomnode.receiving.receiver import CannotListen, Listening, Orders, orders_for
from dicomnode.records import retention
from dicomnode.records.clock import timestamp
from dicomnode.records.database import Database
from dicomnode.records.events import Event
from dicomnode.records.folder import DataFolder
from dicomnode.service.children import Child, Exited
from dicomnode.service.console import ConsoleProcess
from dicomnode.service.logs import start_logging
from dicomnode.service.stages import Stages
from dicomnode.service.ticks import Tick, Ticks
from dicomnode.settings import Settings, SettingsWatcher
from engine.errors import DicomnodeError, ModelFileError

log = logging.getLogger(__name__)

_RECOVERY_SECONDS = 1.0
_COMMIT_SECONDS = 0.1  # what is not urgent gathers for this long, and goes into one commit
_RECEIVER_PATIENCE = _FINISHING_SECONDS = 3
_HEADROOM = 1.25  # retention makes this much more room than the receiver needs, so that it need not refuse


def serve(config: Path) -> None:
    watcher = SettingsWatcher(config)
    start_logging(watcher.current.node.log_format)
    os.umask(0o077)
    folder = DataFolder(watcher.current.node.data_dir)
    folder.create()
    with folder.claim() as claim, closing(Database(folder, upgrade=True)) as database:
        if folder.chosen_hash() is None:
            pin_model(folder, watcher.current.model)
            watcher = SettingsWatcher(config)  # from now on, rules use the copy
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
        self._console = ConsoleProcess(watcher.path, claim, self._calls.put)
        self._orders: Orders | None = None
        self._owed = 0
        self._listening = self._has_listened = self._stopping = False
        self._due = set(Tick)
        self._resume_at = self._stepped = 0.0
        self._version = 0  # of the database, as other processes left it
        self._problems: dict[str, str | None] = {}
        self._published: dict[str, Any] = {}
        self._started = timestamp()
        started = {"version": version("dicomnode"), "model": watcher.current.model.hash}
        self._notes: list[tuple[Event, dict[str, Any]]] = [(Event.STARTED, started)]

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
                self._take_calls(self._time_to_spare())
                if (jump := ticks.follow_clock()) is not None:
                    log.warning("the clock moved by %+.0f s; no deadline moves with it", jump)
                    self._notes.append((Event.CLOCK, {"moved_seconds": round(jump)}))
        finally:
            ticks.stop()
            self._receiver.stop(_RECEIVER_PATIENCE)
            self._console.stop()
            self._stages.stop_children()
        self._take_calls(0)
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

    def _time_to_spare(self) -> float:
        """The seconds until the next step is wanted, or one at most."""
        if (recovering := self._resume_at - time.monotonic()) > 0:
            return recovering
        if self._stages.urgent:
            return 0.0
        wanted = max(self._stages.next_deadline, self._stepped + _COMMIT_SECONDS)
        return min(1.0, max(0.0, wanted - self._database.clock.now()))

    def _take_calls(self, patience: float) -> None:
        with suppress(Empty):
            self._calls.get(timeout=patience)()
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
        stepping = Tick.RETENTION in due or not self._time_to_spare()
        if not (stepping or due):
            return
        self._reload()  # first, so that what is pushed right after an edit meets the new rules
        self._instruct_receiver()
        self._console.follow(self._settings)
        if Tick.RETENTION in due:
            with self._database.writing() as tx:
                node = self._settings.node
                retention.sweep(tx, self._folder, node.retention, round(_HEADROOM * self._needed_space()))
        if stepping or self._has_news():
            self._step(count_owed=bool(due))
        self._stages.start_children(self._settings)

    def _has_news(self) -> bool:
        """Whether a step would find anything. Asking costs far less, so an idle node uses next to nothing."""
        changed = self._database.version() != self._version
        return changed or bool(self._notes) or self._facts() != self._published

    def _step(self, *, count_owed: bool = False) -> None:
        self._version = self._database.version()
        with self._database.writing() as tx:
            self._stepped = tx.now
            for event, detail in self._notes:
                tx.audit(event, **detail)
            self._stages.step(tx, self._settings)
            if count_owed:
                self._owed = owed_bytes(tx)
            if (facts := self._facts()) != self._published:
                tx.set_fact("node", facts)
                self._published = facts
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
        orders = orders_for(self._settings, self._folder, self._needed_space())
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

    def _facts(self) -> dict[str, Any]:
        """What `status` cannot work out from the other tables."""
        settings, stages = self._settings, self._stages
        workers = {hand.name: hand.child for hand in stages.crew.hands}
        children = {"receiver": self._receiver, **workers, "sender": stages.sender}
        children |= {"console": self._console.child} if settings.console else {}
        children |= {"fetcher": stages.fetching.child} if stages.fetching.child.running else {}
        problems = (
            *self._problems.values(),
            *stages.crew.problems,
            self._console.problem,
            stages.alerts.problem,
        )
        return {
            **{key: getattr(settings.node, key) for key in ("ae_title", "host", "port")},
            "started": self._started,
            "ready": self._listening,
            "console": self._console.url,
            "processes": {"node": os.getpid()} | {name: child.pid for name, child in children.items()},
            "destinations": list(settings.destinations),
            "rules": [rule.name for rule in settings.rules],
            "models": sorted({rule.model.hash for rule in settings.rules}),
            "problems": [text for text in problems if text],
        }
