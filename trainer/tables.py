"""Tables of results, for the terminal and for reports."""

from typing import NamedTuple


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    note: str = ""

    def markdown(self) -> str:
        """Padded, so that it reads well as plain text too."""
        widths = [max(3, *map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        lines = [self.header, ["-" * width for width in widths], *self.rows]
        text = "".join("| " + " | ".join(map(str.ljust, line, widths)) + " |\n" for line in lines)
        return f"{text}\n{self.note}\n" if self.note else text
