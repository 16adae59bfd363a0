"""Which series an object belongs to: as a new image, a resend, a repair, or a conflict."""

from collections import Counter
from dataclasses import dataclass

from sqlalchemy import bindparam, select

from dicomnode.jobs.lifecycle import next_run, series_row
from dicomnode.receiving.arrival import Arrival
from dicomnode.receiving.digests import Digests, same_bytes
from dicomnode.records import describing
from dicomnode.records.clock import timestamp
from dicomnode.records.database import Record, Transaction
from dicomnode.records.folder import DataFolder
from dicomnode.records.schema import CURRENT, ImageState, images, series, subjects

_EARLIER = (
    select(images, series.c.uid.label("series_uid"), series.c.study_uid, subjects.c.identity)
    .select_from(images.join(series).join(subjects))
    .where(images.c.sop_uid == bindparam("uid"))
    .order_by(images.c.id.desc())
)
_VERSIONS = select(series).where(
    series.c.uid == bindparam("uid"), series.c.subject_id == bindparam("subject")
)
_SEE_AGAIN = (
    subjects.update()
    .where(subjects.c.study_uid == bindparam("study"), subjects.c.identity == bindparam("patient"))
    .returning(subjects.c.id)
)


@dataclass(frozen=True)
class Placement:
    series: Record
    earlier: Record | None = None  # the copy that this one repeats or repairs
    same: bool = False  # that copy has the same pixels; if not, it could not be read or compared
    digest: str | None = None
    conflicts: tuple[tuple[Record, str], ...] = ()  # other images with this UID, and what differs


class Placer:
    """Places the objects of one transaction, and remembers the rows that they share."""

    def __init__(self, tx: Transaction, folder: DataFolder, digests: Digests) -> None:
        self.added: Counter[int] = Counter()  # images for each series, which its row does not count yet
        self._tx = tx
        self._folder = folder
        self._digests = digests
        self._subjects: dict[tuple[str, str], int] = {}
        self._versions: dict[tuple[str, int], list[Record]] = {}

    def place(self, arrival: Arrival, sending: int | None) -> Placement:
        """``sending`` is the series that the object's association sent last."""
        earlier = []
        if arrival.state != ImageState.FOREIGN:
            found = self._tx.execute(_EARLIER, {"uid": arrival.sop_uid})
            earlier = [image for image in found if image.state in CURRENT]
        if arrival.state == ImageState.DAMAGED and not arrival.series_uid:
            # It does not say whose it is, so it conflicts with nothing. It is probably a slice of the series
            # on its way, which then must not be sent without it, unless a sound copy is here already.
            damaged = next((image for image in earlier if image.state == ImageState.DAMAGED), None)
            if sending is not None and (damaged or not earlier):
                return Placement(series_row(self._tx, sending), damaged)
            subject = self._subject(arrival)
            return Placement(self._choose(arrival, subject, self._versions_of("", subject)), damaged)

        subject = self._subject(arrival)
        versions = {version.id: version for version in self._versions_of(arrival.series_uid, subject)}
        twins = [image for image in earlier if image.series_id in versions]
        twin, same, digest = self._match(arrival, twins)
        sound = [image for image in earlier if image.state != ImageState.DAMAGED]
        if twin is not None:  # a resend; but after a correction of the patient, it undoes that correction
            newer = [image for image in sound if image.id > twin.id and image.identity != arrival.identity]
            return Placement(versions[twin.series_id], twin, same, digest, _conflicts(newer, arrival))
        taken = {image.series_id for image in twins}
        row = self._choose(
            arrival, subject, [version for key, version in versions.items() if key not in taken]
        )
        damaged = next((image for image in earlier if image.state == ImageState.DAMAGED), None)
        return Placement(row, damaged, False, digest, _conflicts(sound, arrival))

    def _match(self, arrival: Arrival, twins: list[Record]) -> tuple[Record | None, bool, str | None]:
        """The copy with the same pixels, or else one that cannot be read; and the digest, if known."""
        for twin in twins:
            if self.on_disk(twin) and same_bytes(self._folder.images / twin.name, arrival.path):
                return twin, True, twin.digest
        digest = self._digests.of(arrival.path) if twins else None
        unreadable = None
        for twin in twins:
            known = self._digest_of(twin)
            if known is None:
                unreadable = twin
            elif known == digest:
                return twin, True, digest
        return unreadable, False, digest

    def on_disk(self, image: Record) -> bool:
        return bool(image.kept) and (self._folder.images / image.name).exists()

    def _digest_of(self, image: Record) -> str | None:
        if image.digest is not None or not image.kept:
            return image.digest  # type: ignore[no-any-return]
        folder = self._folder.images if self.on_disk(image) else self._folder.inbox  # it moves on commit
        return self._digests.of(folder / image.name, strict=image.state != ImageState.SKIPPED)

    def _choose(self, arrival: Arrival, subject: int, versions: list[Record]) -> Record:
        """The fullest version, so that one odd slice does not draw the rest of a series after it."""
        if versions:
            return max(versions, key=lambda row: (row.image_count + self.added[row.id], row.id))
        values = {
            "uid": arrival.series_uid,
            "study_uid": arrival.study_uid,
            "subject_id": subject,
            "sender": arrival.sender,
            "run": next_run(self._tx, arrival.series_uid),
            **describing.series_columns(arrival.header, arrival.sender),
        }
        row = self._tx.execute(series.insert().values(values).returning(series)).one()
        self._versions[arrival.series_uid, subject].append(row)
        return row

    def _versions_of(self, uid: str, subject: int) -> list[Record]:
        if (uid, subject) not in self._versions:
            self._versions[uid, subject] = list(self._tx.execute(_VERSIONS, {"uid": uid, "subject": subject}))
        return self._versions[uid, subject]

    def _subject(self, arrival: Arrival) -> int:
        key = (arrival.study_uid, arrival.identity)
        if key not in self._subjects:
            seen = {"last_seen": timestamp()}
            same = {"study": arrival.study_uid, "patient": arrival.identity}
            number = self._tx.execute(_SEE_AGAIN, same | seen).scalar()
            if number is None:
                fields = ("study_uid", "identity", "patient_id", "patient_name", "accession")
                values = seen | {field: getattr(arrival, field) for field in fields}
                values |= describing.subject_columns(arrival.header)
                number = self._tx.execute(
                    subjects.insert().values(values).returning(subjects.c.id)
                ).scalar_one()
            self._subjects[key] = number
        return self._subjects[key]


def _conflicts(others: list[Record], arrival: Arrival) -> tuple[tuple[Record, str], ...]:
    return tuple((other, _difference(other, arrival)) for other in others)


def _difference(image: Record, arrival: Arrival) -> str:
    if image.identity != arrival.identity:
        return "patient"
    if image.series_uid != arrival.series_uid:
        return "series"
    return "study" if image.study_uid != arrival.study_uid else "pixels"
