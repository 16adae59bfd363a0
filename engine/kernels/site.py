"""The names and curves that a site adds to the catalogue."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

from engine.errors import NotConvertible
from engine.kernels.curves import LOWEST_RESPONSE, Grade, Points
from engine.kernels.names import UNKNOWN, Kind, parse_kernel


def _full_name(written: str) -> str:
    expected = "expected a kernel with its maker, such as ge:STANDARD"
    try:
        kernel = parse_kernel(written)
    except NotConvertible:
        raise ValueError(expected) from None
    if kernel.maker == UNKNOWN and ":" not in written:
        raise ValueError(expected)
    return str(kernel)


def repeated_name(names: Iterable[str]) -> str | None:
    """The first name that is another spelling of an earlier one."""
    seen = set()
    for name in names:
        if (full := _full_name(name)) in seen:
            return name
        seen.add(full)
    return None


def _width(lp_cm: float) -> float:
    if not 1.5 <= lp_cm <= 40:
        raise ValueError("expected 1.5 to 40 line pairs per centimetre; multiply a figure in lp/mm by 10")
    return lp_cm


def _point(point: tuple[float, float]) -> tuple[float, float]:
    frequency, value = point
    if not (0 <= frequency <= 60 and 0 <= value <= 4) or (frequency == 0 and abs(value - 1) > 0.02):
        raise ValueError("expected [lp/cm, response], where the response at zero frequency is 1, not 100 %")
    return point


def _as_pairs(value: object) -> object:
    return list(value.items()) if isinstance(value, Mapping) else value


KernelName = Annotated[str, AfterValidator(_full_name)]
Width = Annotated[float, AfterValidator(_width)]
Point = Annotated[tuple[float, float], AfterValidator(_point)]


def as_points(mtf: Points, mtf50: float | None = None, mtf10: float | None = None) -> Points:
    given = [*mtf, (mtf50, 0.5), (mtf10, 0.1)]
    return tuple(sorted({at: max(value, LOWEST_RESPONSE) for at, value in given if at}.items()))


class SiteKernel(BaseModel):
    """Another name for a known kernel (``same_as``), or a curve: points, MTF50 and MTF10, or both."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True)

    same_as: KernelName | None = None
    mtf50: Width | None = None
    mtf10: Width | None = None
    mtf: Annotated[tuple[Point, ...], BeforeValidator(_as_pairs)] = ()
    kind: Kind | None = None
    grade: Grade = "published"
    source: str = "this site"

    @property
    def points(self) -> Points:
        return as_points(self.mtf, self.mtf50, self.mtf10)

    @model_validator(mode="after")
    def _is_a_name_or_a_curve(self) -> Self:
        if self.same_as is not None:
            if self.model_fields_set - {"same_as", "source"}:
                raise ValueError("expected either same_as or a curve, not both")
            return self
        if self.mtf50 and self.mtf10 and self.mtf10 <= self.mtf50:
            raise ValueError("expected mtf10 to be above mtf50, since the response falls to 50 % first")
        if len(self.points) < 2:
            raise ValueError("expected same_as, or mtf50 and mtf10, or at least two points under mtf")
        if self.points[-1][1] > 0.2:
            raise ValueError("expected a curve that goes on until the response is 0.2 or less; add mtf10")
        if max(at for at, value in ((0, 1), *self.points) if value >= 0.05) < 2.5:
            raise ValueError("expected frequencies in line pairs per centimetre; multiply lp/mm by 10")
        return self
