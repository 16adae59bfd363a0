"""Which series of a study may be one acquisition in two kernels. Only the pixels can confirm that."""

from collections import defaultdict
from typing import NamedTuple

from sqlalchemy import ColumnElement, select

from dicomnode.records.database import Record, Transaction
from dicomnode.records.schema import CONVERTIBLE, PairState, images, pairs, series

# An image with our marker is never in one of these states, so it is never taken for a real one.
_USABLE = (images.c.state.in_(CONVERTIBLE), images.c.kept)
_TO_PAIR = select(series).where(series.c.to_pair.is_not(None), series.c.deadline.is_(None))


class Side(NamedTuple):
    series_id: int
    kernel: str


def sides(first: Side, second: Side) -> tuple[ColumnElement[bool], ...]:
    """Picks their row in ``pairs``."""
    return (
        pairs.c.first_id == first.series_id,
        pairs.c.first_kernel == first.kernel,
        pairs.c.second_id == second.series_id,
        pairs.c.second_kernel == second.kernel,
    )


def places(tx: Transaction, side: Side) -> dict[str, list[str]]:
    """The files at each place, in order along the patient. Several phases put several at one place."""
    mine = (images.c.series_id == side.series_id, images.c.kernel == side.kernel, *_USABLE)
    found = defaultdict(list)
    query = select(images.c.place, images.c.name).where(*mine).order_by(images.c.position, images.c.id)
    for place, name in tx.execute(query):
        found[place or name].append(name)  # an image whose place is not known shares it with none
    return dict(found)


def study_sides(tx: Transaction, row: Record, *conditions: ColumnElement[bool]) -> list[Side]:
    """Each series and kernel of the study and patient that a series belongs to."""
    query = select(images.c.series_id, images.c.kernel).join(series).distinct()
    study = (series.c.subject_id == row.subject_id, images.c.kernel != "", *_USABLE, *conditions)
    return [Side(*side) for side in tx.execute(query.where(*study))]


def find_pairs(tx: Transaction) -> None:
    """Look at each series that has become complete."""
    for row in tx.execute(_TO_PAIR).all():
        tx.execute(series.update().where(series.c.id == row.id).values(to_pair=None))
        study = study_sides(tx, row, series.c.to_pair.is_(None))
        for mine in (side for side in study if side.series_id == row.id):
            others = [side for side in study if side.kernel != mine.kernel]
            own = places(tx, mine) if others else {}
            for other in others:
                theirs = places(tx, other)
                if count := sum(len(own[place]) + len(theirs[place]) for place in own.keys() & theirs.keys()):
                    _note(tx, min(mine, other), max(mine, other), count)


def _note(tx: Transaction, first: Side, second: Side, count: int) -> None:
    known: Record | None = tx.execute(select(pairs).where(*sides(first, second))).first()
    anew = {"state": PairState.FOUND, "found": tx.now, "images": count}
    anew |= {"first_covered": False, "second_covered": False}
    if known is None:
        names = ("first_id", "first_kernel", "second_id", "second_kernel")
        tx.execute(pairs.insert().values(anew | dict(zip(names, (*first, *second), strict=True))))
    elif known.images != count:
        tx.execute(pairs.update().where(pairs.c.id == known.id).values(anew))
