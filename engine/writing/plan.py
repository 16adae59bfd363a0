"""What every image of one derived series has in common, fixed before the first is converted."""

from functools import cache
from importlib.metadata import version

from pydantic import BaseModel, ConfigDict
from pydicom.dataset import Dataset

from engine.kernels.body_parts import BodyPart, find_body_part
from engine.kernels.conversion import Conversion
from engine.kernels.numbering import target_number
from engine.models.info import ModelInfo
from engine.reading.attributes import integer
from engine.reading.identity import fingerprint, series_key


class Plan(BaseModel):
    """One derived series. It holds no patient text, and survives ``to_json`` and ``from_json``."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    conversion: Conversion
    model_hash: str
    source_key: str  # the ``series_key`` that each source must have
    series_uid: str
    series_number: int
    body_part: BodyPart | None  # picks the window presets
    run: int
    software_version: str

    def to_json(self) -> str:
        return self.model_dump_json()

    @classmethod
    def from_json(cls, stored: str) -> "Plan":
        return cls.model_validate_json(stored)


def plan_series(
    header: Dataset,
    model: ModelInfo,
    conversion: Conversion,
    *,
    body_part: BodyPart | None = None,
    run: int = 0,
) -> Plan:
    """Plan the series derived from the one that ``header`` belongs to.

    A ``run`` above 0, for an explicit rerun or a conflict, gives other UIDs and another SeriesNumber.
    """
    key = series_key(header)
    ends = (conversion.path.sharp, conversion.path.soft, float(conversion.alpha), float(conversion.beta))
    # The hash covers the curves of a model's own paths, and no others.
    curves = () if conversion.path in model.paths else (conversion.path.middle, repr(conversion.curves))
    return Plan(
        conversion=conversion,
        model_hash=model.hash,
        source_key=key,
        series_uid=derived_uid("series", key, ends, model.hash, run, *curves),
        series_number=_series_number(header, model, conversion, run),
        body_part=body_part or find_body_part(header).primary,
        run=run,
        software_version=_software_version(),
    )


def derived_uid(*parts: object) -> str:
    """A UID that is a function of ``parts``: a version 8 UUID under the root 2.25 (PS3.5 B.2)."""
    bits = int(fingerprint(*parts)[:32], 16)
    return f"2.25.{bits & ~(0xF << 76 | 0x3 << 62) | 0x8 << 76 | 0x2 << 62}"


def _series_number(header: Dataset, model: ModelInfo, conversion: Conversion, run: int) -> int:
    """The source's number, then three digits for the target: series 2 gives 2000 sharp and 2100 soft."""
    source = integer(header, "SeriesNumber", 0) % 100_000 or 999
    paths = [path for path in model.paths if conversion.source_kernel in path.positions]
    target = target_number(conversion, paths) if conversion.number is None else conversion.number
    # The modulus keeps the result within an integer string's 31 bits.
    return run % 21 * 100_000_000 + source * 1000 + target


@cache
def _software_version() -> str:
    return version("dicomnode")
