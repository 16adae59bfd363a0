"""Where a series is written until it is whole, and what an earlier run has left of it.

An image gets its name only once it is on the disk in full, and ``.dcm`` only once its series is complete.
"""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dicomnode.converting.storing import write_ahead
from dicomnode.records.folder import sync
from engine.errors import DicomnodeError
from engine.pipeline import DerivedImage, Plan
from engine.reading import Slice, read_dataset, read_slices
from engine.reading.attributes import integer, items, text
from engine.writing.image import Template
from engine.writing.labels import target_name

_HIDDEN = re.compile(r"\.\d+_.+_\d+\.partial")
_DRAFTS_AT_MOST = 64


def is_staged(file: Path) -> bool:
    return bool(_HIDDEN.fullmatch(file.parent.name))


def _name(instance_number: int, uid: str) -> str:
    """The number sorts the files; the end of our own UID tells phases with one number apart."""
    return f"{instance_number % 10**6:05d}_{uid[-16:]}"


def _number(file: Path) -> str:
    return file.name.partition("_")[0]


def _origin(file: Path) -> tuple[str, ...] | None:
    """The source image and frame. The description names a source whose UID no reference may hold."""
    with suppress(OSError, DicomnodeError):
        header = read_dataset(file, pixels=False)
        keywords = ("ReferencedSOPInstanceUID", "ReferencedFrameNumber")
        named = [text(item, key) for item in items(header, "SourceImageSequence") for key in keywords]
        return text(header, "DerivationDescription"), *named
    return None


@dataclass(frozen=True)
class Staging:
    folder: Path  # of the finished series

    @classmethod
    def of(cls, out: Path, plan: Plan) -> "Staging":
        """Named by a number, the model's name for the target and our own UID; never by text in a source."""
        target = re.sub(r"[^A-Za-z0-9.]", "-", target_name(plan.conversion))[:32]
        return cls(out / f"{plan.series_number}_{target}_{plan.series_uid[-12:]}")

    @property
    def hidden(self) -> Path:
        return self.folder.with_name(f".{self.folder.name}.partial")

    def numbers_present(self) -> set[int]:
        """The instance numbers that earlier runs may have converted."""
        names = (file.name for folder in (self.folder, self.hidden) for file in folder.glob("*_*"))
        return {int(found[0]) for name in names if (found := re.match(r"\d+", name))}

    def finished(self, source: Slice, template: Template) -> Path | None:
        """The file of an earlier run, if its UID and header are what this source would give today."""
        name = _name(integer(source.header, "InstanceNumber", 0), template.instance_uid(source))
        for file in (self.hidden / name, self.hidden / f"{name}.dcm", self.folder / f"{name}.dcm"):
            with suppress(OSError, DicomnodeError):
                content = file.read_bytes()
                hu = read_slices(read_dataset(content))[0].hu
                if hu.shape == source.hu.shape and template.derive(source, hu).data == content:
                    return file
        return None

    def release(self, files: list[Path]) -> None:
        """Make these the series' ``*.dcm``. Anything else that is hidden was left by other sources."""
        new = {file for file in files if file.parent == self.hidden}
        for leftover in set(self.hidden.iterdir()) - new:
            leftover.unlink()
        for outdated in self._outdated(files):
            outdated.unlink()
        ready = self.folder if self.folder.exists() else self.hidden
        for file in new:
            file.replace(ready / f"{file.stem}.dcm")
        ready.replace(self.folder)
        self.discard()

    def _outdated(self, files: list[Path]) -> list[Path]:
        """Earlier images of the same sources, from before their pixels changed. They have other names."""
        names = {file.stem for file in files}
        others = [file for file in self.folder.glob("*.dcm") if file.stem not in names]
        shared = set(map(_number, others)) & set(map(_number, files))
        origins = {_origin(file) for file in files if _number(file) in shared} - {None}
        return [file for file in others if _number(file) in shared and _origin(file) in origins]

    def discard(self) -> None:
        shutil.rmtree(self.hidden, ignore_errors=True)


class Writer:
    def __init__(self, staging: Staging) -> None:
        self._hidden = staging.hidden
        self._drafts: list[Path] = []
        self._files: list[Path] = []

    def write(self, image: DerivedImage) -> None:
        draft = self._hidden / f"{_name(image.instance_number, image.sop_instance_uid)}.draft{os.getpid()}"
        write_ahead(draft, image.data)
        self._drafts.append(draft)
        if len(self._drafts) >= _DRAFTS_AT_MOST:
            self.commit()

    def commit(self) -> list[Path]:
        """Name the drafts, and return every file so far."""
        for draft in self._drafts:
            sync(draft)
        self._files += [draft.replace(draft.with_suffix("")) for draft in self._drafts]
        self._drafts.clear()
        return self._files
