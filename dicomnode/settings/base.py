"""The base of every section of the configuration file, and the kinds of value that sections share.

Each value arrives as the text that was typed, so ``22:00``, ``NO`` and ``010`` mean what they say and the
field's type decides how to read them. A validator raises ``ValueError("expected ...")``; the loader adds
the file, the line and what was found.
"""

import difflib
import ipaddress
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

T = TypeVar("T")

_SECONDS = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
    **dict.fromkeys(("w", "week", "weeks"), 604800.0),
}
_BYTES = {
    **dict.fromkeys(("b", "byte", "bytes"), 1.0),
    **{f"{prefix}b": 1000.0**power for power, prefix in enumerate("kmgt", 1)},
    **{f"{prefix}{end}": 1024.0**power for power, prefix in enumerate("kmgt", 1) for end in ("", "ib")},
}


class Section(BaseModel):
    """A part of the file. It cannot change once read, and a key that it does not know is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True)


class Mistake(ValueError):
    """For a validator that sees a whole section: the keys and indices that lead to the wrong value."""

    def __init__(self, expected: str, *steps: str | int) -> None:
        super().__init__(expected)
        self.steps = steps


def closest(found: str, choices: Iterable[str]) -> str | None:
    """The choice that was probably meant."""
    spellings = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(found.lower(), spellings, n=1, cutoff=0.7)
    return spellings[matches[0]] if matches else None


def one_of(found: str, choices: Iterable[str], what: str, also: Iterable[str] = ()) -> str:
    """Say what was expected in place of a name that is not among the choices, or ``also`` spellings."""
    choices = list(choices)
    meant = closest(found, [*choices, *also])
    expected = f"expected {what}: {', '.join(choices) or 'there are none'}"
    return expected if meant is None else f'{expected}. Did you mean "{meant}"?'


def _quantity(value: object, units: dict[str, float], expected: str) -> float:
    """Read a number and its unit. The unit ``""`` admits a bare number; one given in code needs no unit."""
    if isinstance(value, int | float):
        amount = float(value)
    else:
        parts = re.fullmatch(r"\+?(\d+\.?\d*(?:e[+-]?\d+)?|\.\d+)\s*([a-z]*)", str(value).strip().lower())
        if parts is None or parts[2] not in units:
            raise ValueError(f"expected {expected}")
        amount = float(parts[1]) * units[parts[2]]
    if not 0 <= amount < math.inf:
        raise ValueError(f"expected {expected}")
    return amount


def _seconds(value: object) -> float:
    return _quantity(value, {"": 1.0, **_SECONDS}, "a number of seconds, such as 10 or 0.5")


def _duration(value: object) -> float:
    return _quantity(0 if value == "0" else value, _SECONDS, "a time with its unit, such as 30s, 12h or 7d")


def _size(value: object) -> int:
    return round(
        _quantity(0 if value == "0" else value, _BYTES, "a size with its unit, such as 64MiB or 2GB")
    )


def _ae_title(title: str) -> str:
    """PS3.5 table 6.2-1: spaces at either end do not count, and letter case does."""
    title = title.strip()
    if not (0 < len(title) <= 16 and title.isascii() and title.isprintable()) or "\\" in title:
        raise ValueError("expected an AE title: 1 to 16 ASCII characters, with no backslash")
    return title


def _host(host: str) -> str:
    try:
        return str(ipaddress.ip_address(host))
    except ValueError:
        if re.fullmatch(r"[\d.]*", host) or not re.fullmatch(r"[\w-]+(\.[\w-]+)*\.?", host, re.ASCII):
            raise ValueError(
                "expected a host name or an IP address, such as pacs.example.org or 10.0.0.5, with no port"
            ) from None
        return host


def beside_the_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    if path == Path():
        raise ValueError("expected the name of a file or folder, and not the configuration's own folder")
    try:
        return folder / path.expanduser()
    except RuntimeError:
        raise ValueError("expected a path; the user after ~ has no home folder") from None


def _existing_file(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"expected a file, and there is none at {path}")
    return path


def as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


AETitle = Annotated[str, AfterValidator(_ae_title)]
Host = Annotated[str, AfterValidator(_host)]
Port = Annotated[int, Field(ge=1, le=65535)]
Seconds = Annotated[float, BeforeValidator(_seconds)]  # for keys named *_seconds: 10, or 2min
Duration = Annotated[float, BeforeValidator(_duration)]  # in seconds; the file must give a unit: 7d
Size = Annotated[int, BeforeValidator(_size)]  # in bytes; the file must give a unit: 2GB
RelativePath = Annotated[Path, AfterValidator(beside_the_file), Field(validate_default=True)]
ExistingFile = Annotated[Path, AfterValidator(beside_the_file), AfterValidator(_existing_file)]
OneOrMany = Annotated[tuple[T, ...], BeforeValidator(as_list)]  # OneOrMany[str]: `a` or `[a, b]`
