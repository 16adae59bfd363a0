"""The bounded set of paired slices that the node keeps for ``calibrate``: a folder for each exam."""

import shutil
from collections import defaultdict

from sqlalchemy import select

from dicomnode.records.database import Transaction
from dicomnode.records.folder import DataFolder
from dicomnode.records.schema import pairs


def trim(tx: Transaction, folder: DataFolder, most: int) -> None:
    """Drop the oldest exam of the commonest kernel pair, so that a rare pair is not crowded out."""
    kept = defaultdict(list)
    for row in tx.execute(select(pairs).where(pairs.c.kept).order_by(pairs.c.id)).all():
        kept[frozenset((row.first_kernel, row.second_kernel))].append(row.id)
    for _ in range(sum(map(len, kept.values())) - most):
        oldest = max(kept.values(), key=lambda ids: (len(ids), -ids[0] if ids else 0)).pop(0)
        tx.execute(pairs.update().where(pairs.c.id == oldest).values(kept=False))
    remove_unlisted(tx, folder)


def remove_unlisted(tx: Transaction, folder: DataFolder) -> None:
    """Remove the folders of exams that were dropped or purged, or whose copying was cut short."""
    listed = {str(number) for number in tx.execute(select(pairs.c.id).where(pairs.c.kept)).scalars()}
    for exam in folder.pairs.glob("*/"):
        if exam.name.isdecimal() and exam.name not in listed:
            shutil.rmtree(exam, ignore_errors=True)  # the checker may be writing there
