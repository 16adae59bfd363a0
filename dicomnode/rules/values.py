"""What a rule can ask of one value: a pattern for text, or a range for a number."""

import fnmatch
import math
import re
from dataclasses import dataclass

_LOOKS_LIKE_REGEX = re.compile(r"^\^|^\.\*|\$$|\||\(\?")
_NUMBER = r"([+-]?(?:\d+\.?\d*|\.\d+))\s*(?:mm)?"
_TOLERANCE = 1e-3  # scanners write 0.625 as 0.62499 and 5 as 5.000000


@dataclass(frozen=True)
class Pattern:
    """Text with the wildcards ``*`` and ``?``, or a regular expression. Letter case never counts."""

    text: str
    expression: re.Pattern[str]

    @classmethod
    def parse(cls, value: object, *, anywhere: bool = False) -> "Pattern":
        """With ``anywhere``, text that has no wildcard may be any part of the value."""
        if isinstance(value, dict) and set(value) == {"regex"} and isinstance(value["regex"], str):
            try:
                return cls(f"regex {value['regex']}", re.compile(value["regex"], re.IGNORECASE))
            except re.error as error:
                raise ValueError(f"expected a valid regular expression: {error}") from None
        if not isinstance(value, str):
            raise ValueError('expected a pattern such as "*lung*", or {regex: ...}')
        if _LOOKS_LIKE_REGEX.search(value):
            raise ValueError(
                "expected a pattern with the wildcards * and ?; "
                f"write alternatives as a list, and a regular expression as {{regex: '{value}'}}"
            )
        text = value.strip()
        if anywhere and text and not {"*", "?"} & set(text):
            text = f"*{text}*"
        return cls(
            f'"{text}"', re.compile(rf"\A{fnmatch.translate(text.replace('[', '[[]'))}", re.IGNORECASE)
        )

    def matches(self, value: str) -> bool:
        """A missing value matches only the empty pattern, so ``*`` asks for any value."""
        return self.expression.search(value) is not None and (bool(value) or self.text != '"*"')

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Range:
    """The numbers from ``low`` to ``high``, both included."""

    low: float
    high: float

    @classmethod
    def parse(cls, value: object) -> "Range":
        if isinstance(value, dict) and value and set(value) <= {"min", "max"}:
            low = _number(value["min"]) if "min" in value else -math.inf
            high = _number(value["max"]) if "max" in value else math.inf
        else:
            low = high = _number(value)
        if low > high:
            raise ValueError(f"expected min to be at most max, and {low:g} is above {high:g}")
        return cls(low, high)

    def matches(self, value: str) -> bool:
        try:
            return self.low - _TOLERANCE <= float(value) <= self.high + _TOLERANCE
        except ValueError:
            return False

    def __str__(self) -> str:
        if self.low == -math.inf:
            return f"at most {self.high:g}"
        if self.high == math.inf:
            return f"at least {self.low:g}"
        return f"{self.low:g}" if self.low == self.high else f"{self.low:g} to {self.high:g}"


def _number(value: object) -> float:
    parts = re.fullmatch(_NUMBER, str(value).strip())
    if parts is None:
        raise ValueError(
            "expected a number with a decimal point, such as 1.25, or a range such as {min: 1, max: 3}"
        )
    return float(parts[1])
