"""Taking acknowledged objects from the inbox into the records, many to a commit."""

import logging
import time
from collections import defaultdict, deque
from contextlib import suppress
from functools import partial

from sqlalchemy import bindparam, select

from dicomnode.fetching.marks import is_fetching, was_fetched
from dicomnode.jobs import lifecycle
from dicomnode.jobs.planning import Planner
from dicomnode.receiving import inbox
from dicomnode.receiving.arrival import Arrival, Arrivals
from dicomnode.receiving.completion import Completion
from dicomnode.receiving.digests import Digests
from dicomnode.receiving.placement import Placement, Placer
from dicomnode.receiving.receiver import Arrived, Ended, Refused
from dicomnode.records.database import Record, Transaction
from dicomnode.records.events import Event
from dicomnode.records.folder import DataFolder
from dicomnode.records.schema import ImageState, images, series, tasks
from dicomnode.sending.forwarding import forward
from dicomnode.settings import Settings

log = logging.getLogger(__name__)

_TURN_SECONDS = 0.15  # then the other stages get a turn, however much is waiting

_KEPT = select(images.c.kept).where(images.c.name == bindparam("name"))
_ADD_IMAGE = images.insert()
_COUNT = (
    series.update()
    .where(series.c.id == bindparam("row"))
    .values(image_count=series.c.image_count + bindparam("added"))
)


class Intake:
    def __init__(self, folder: DataFolder, digests: Digests, completion: Completion) -> None:
        self.waiting: deque[tuple[float, Arrived | Ended | Refused | None]] = deque()
        self.scanning = False  # the stored deadlines are not to be trusted yet
        self._folder = folder
        self._digests = digests
        self._completion = completion
        self._readers: defaultdict[str | None, Arrivals] = defaultdict(Arrivals)  # by open association

    @property
    def lag(self) -> float:
        """How long the oldest news has been waiting, in seconds."""
        return time.monotonic() - self.waiting[0][0] if self.waiting else 0.0

    def add(self, news: Arrived | Ended | Refused | None) -> None:
        self.waiting.append((time.monotonic(), news))

    def scan(self) -> None:
        """After the loss of a receiver, find the files that it acknowledged but never announced."""
        for name in inbox.waiting(self._folder.inbox):
            self.add(Arrived(name))
        self.add(None)
        self.scanning = True

    def record(self, tx: Transaction, settings: Settings) -> None:
        batch = _Batch(tx, settings, self._folder, self._digests)
        end = time.monotonic() + _TURN_SECONDS
        while self.waiting and time.monotonic() < end:
            match self.waiting.popleft()[1]:
                case Arrived(name, association):
                    sending = self._completion.sent_by(association)
                    if (series_id := batch.take(name, self._readers[association], sending)) is not None:
                        self._completion.arrived(tx, settings.node, series_id, association)
                case Ended(association, whole):
                    self._readers.pop(association, None)
                    self._completion.ended(tx, settings.node, association, whole)
                case None:  # the end of a scan
                    self._completion.resume(tx, settings.node)
                    self._readers.clear()
                    self.scanning = False
                case Refused(address, sender, reason, disk):
                    log.warning("refused %s at %s: %s", sender or "a connection", address, reason)
                    tx.audit(
                        Event.REFUSED, peer=sender or None, address=address, reason=reason, disk=disk or None
                    )
        batch.finish()


class _Batch:
    def __init__(self, tx: Transaction, settings: Settings, folder: DataFolder, digests: Digests) -> None:
        self._tx = tx
        self._settings = settings
        self._folder = folder
        self._placer = Placer(tx, folder, digests)
        self._planner = Planner(tx, settings, folder)

    def take(self, name: str, reader: Arrivals, sending: int | None) -> int | None:
        """Record one file and return its series, unless that has no reason to wait for more."""
        path = self._folder.inbox / name
        kept = self._tx.execute(_KEPT, {"name": name}).scalar()
        if kept is not None:  # the node stopped between the commit and the move
            self._tx.after_commit(partial(self._leave_inbox, name, kept))
        if kept is not None or not path.exists():
            return None
        arrival = reader.read(path)
        if arrival.fetched and arrival.series_uid and not was_fetched(self._tx, arrival.series_uid):
            self._not_asked_for(arrival)
        placement = self._placer.place(arrival, sending)
        row = placement.series
        state = self._state_of(arrival, placement)
        self._tx.audit(
            Event.RECEIVED,
            row,
            sop_uid=arrival.sop_uid,
            peer=arrival.sender,
            address=arrival.address,
            sop_class=arrival.sop_class,
            fetched=arrival.fetched or None,
            resend=placement.earlier is not None or None,
            reason=arrival.reason,
        )
        for other, difference in placement.conflicts:
            self._conflict(row, arrival, other, difference)
        if state == ImageState.DAMAGED:
            lifecycle.note_damage(self._tx, row, arrival.sop_uid, str(arrival.reason))
        elif state in (ImageState.SKIPPED, ImageState.FOREIGN):
            self._planner.skipped(row, arrival, str(arrival.reason))

        forwarded = forward(self._tx, self._settings, self._folder, row, arrival)
        kept = forwarded or state not in (ImageState.FOREIGN, ImageState.DUPLICATE)
        fields = ("sop_uid", "reason", "kernel", "size", "instance_number", "position")
        values = {"series_id": row.id, "name": name, "kept": kept, "state": state, "digest": placement.digest}
        values |= {field: getattr(arrival, field) for field in fields}
        if state == ImageState.UNMATCHED:
            self._planner.add(row, arrival, values)
        else:
            self._tx.execute(_ADD_IMAGE, values)
        self._tx.after_commit(partial(self._leave_inbox, name, kept))
        mere_resend = not kept and state == ImageState.DUPLICATE and row.deadline is None and not row.gaps
        return None if mere_resend else row.id

    def finish(self) -> None:
        for series_id, count in self._placer.added.items():
            self._tx.execute(_COUNT, {"row": series_id, "added": count})

    def _not_asked_for(self, arrival: Arrival) -> None:
        if is_fetching(self._tx):
            arrival.state = ImageState.FOREIGN
            arrival.reason = "the archive sent it in place of what was fetched"
        else:  # another program's move has the same message ID
            arrival.fetched = False

    def _state_of(self, arrival: Arrival, placement: Placement) -> ImageState:
        """Settle what becomes of an earlier copy, and return the state in which this one starts."""
        earlier, row = placement.earlier, placement.series
        if earlier is None or earlier.series_id != row.id:
            self._placer.added[row.id] += 1
        if earlier is None:
            return arrival.state
        converted_or_queued = earlier.state == ImageState.TAKEN and placement.same
        if converted_or_queued and self._placer.on_disk(earlier):
            return ImageState.DUPLICATE
        self._tx.execute(images.update().where(images.c.id == earlier.id).values(state=ImageState.REPLACED))
        pending = self._tx.execute(tasks.delete().where(tasks.c.image_id == earlier.id)).rowcount
        if pending or earlier.state == ImageState.DAMAGED:
            lifecycle.note_repair(self._tx, earlier.series_id, arrival.sop_uid)
        elif converted_or_queued:
            return ImageState.TAKEN  # retention had removed the file, and now a rerun has it again
        return arrival.state

    def _conflict(self, row: Record, arrival: Arrival, other: Record, difference: str) -> None:
        self._tx.audit(
            Event.CONFLICT,
            row,
            sop_uid=arrival.sop_uid,
            peer=arrival.sender,
            differs=difference,
            earlier_series_uid=other.series_uid,
            reason=f"an earlier image has this UID, but not the same {difference}; both are kept",
        )
        if difference == "patient":
            lifecycle.hold_for_correction(self._tx, other.series_id)

    def _leave_inbox(self, name: str, kept: bool) -> None:
        """After the commit. A power cut may undo this, and then the next scan does it again."""
        with suppress(FileNotFoundError):  # it was announced twice
            if kept:
                (self._folder.inbox / name).rename(self._folder.images / name)
            else:
                (self._folder.inbox / name).unlink()
