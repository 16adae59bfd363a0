"""One HTML file that holds its own styles and pictures, and runs no script. Text given to it stays text."""

import base64
import io
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from trainer.tables import Table

Pixels = NDArray[np.uint8]  # grey (H, W) or colour (H, W, 3)
STYLE = Path(__file__).with_name("page.css")
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Page:
    """Add the parts in reading order, then `write`."""

    def __init__(self, title: str, subtitle: str = "") -> None:
        self._title, self._subtitle = title, subtitle
        self._parts: list[str] = []
        self._sections: list[str] = []

    def section(self, title: str) -> None:
        """A heading that is listed at the top of the page."""
        self._sections.append(title)
        self._parts.append(f'<h2 id="s{len(self._sections)}">{escape(title)}</h2>')

    def heading(self, title: str) -> None:
        self._parts.append(f"<h3>{escape(title)}</h3>")

    def text(self, text: str) -> None:
        self._parts.append(f"<p>{escape(text)}</p>")

    def notice(self, text: str) -> None:
        """Something that the reader must not miss."""
        self._parts.append(f'<p class="notice">{escape(text)}</p>')

    def facts(self, facts: Mapping[str, str]) -> None:
        rows = "".join(f"<dt>{escape(name)}</dt><dd>{escape(value)}</dd>" for name, value in facts.items())
        self._parts.append(f"<dl>{rows}</dl>")

    def table(self, table: Table, *, emphasis: int | None = None) -> None:
        """``emphasis`` is a column to set in bold. Cells that end in ✓ or ✗ are coloured."""

        def row(tag: str, cells: Sequence[str]) -> str:
            marked = (
                f'<{tag} class="{_verdict(cell)}{" own" * (index == emphasis)}">{escape(cell)}</{tag}>'
                for index, cell in enumerate(cells)
            )
            return f"<tr>{''.join(marked)}</tr>"

        body = "".join(row("td", cells) for cells in table.rows)
        self._parts.append(
            f'<figure class="table"><table><thead>{row("th", table.header)}</thead><tbody>{body}</tbody>'
            f"</table>{_caption(table.note)}</figure>"
        )

    def figure(self, figure: Figure, caption: str = "") -> None:
        """A matplotlib figure. One that is 11 inches wide fills the page."""
        file = io.BytesIO()
        figure.savefig(file, format="png", dpi=140)
        width = f' width="{round(figure.get_figwidth() * 100)}"'
        self._parts.append(f"<figure>{_img(file, caption, width)}{_caption(caption)}</figure>")

    def pictures(self, pictures: Sequence[tuple[str, Pixels]], caption: str = "", columns: int = 0) -> None:
        """Labelled images side by side, without loss; in one row unless ``columns`` says otherwise."""
        cells = []
        for label, pixels in pictures:
            file = io.BytesIO()
            Image.fromarray(pixels).save(file, format="png")
            cells.append(f"<div><span>{escape(label)}</span>{_img(file, label)}</div>")
        grid = f"grid-template-columns:repeat({columns or len(cells)},1fr)"
        self._parts.append(
            f'<figure><div class="pictures" style="{grid}">{"".join(cells)}</div>{_caption(caption)}</figure>'
        )

    def write(self, out: Path) -> Path:
        """Write ``out`` if it ends in .html, or else report.html in that folder. Returns the file."""
        file = page_file(out)
        links = "".join(f'<a href="#s{n}">{escape(title)}</a>' for n, title in enumerate(self._sections, 1))
        body = "\n".join(self._parts)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
            f"<title>{escape(self._title)}</title><style>{STYLE.read_text(encoding='utf-8')}</style></head>\n"
            f"<body><header><h1>{escape(self._title)}</h1><p>{escape(self._subtitle)}</p><nav>{links}</nav>"
            f"</header>\n<main>{body}</main></body></html>\n",
            encoding="utf-8",
        )
        return file


def page_file(out: Path) -> Path:
    return out if out.suffix.lower() in (".html", ".htm") else out / "report.html"


def grey(values: NDArray[np.floating], low: float, high: float) -> Pixels:
    """An image in a display window."""
    pixels: Pixels = np.rint(np.clip((values - low) / (high - low), 0, 1) * 255).astype(np.uint8)
    return pixels


def _img(png: io.BytesIO, description: str, attributes: str = "") -> str:
    data = base64.b64encode(png.getvalue()).decode("ascii")
    return f'<img alt="{escape(description)}"{attributes} src="data:image/png;base64,{data}">'


def _caption(text: str) -> str:
    return f"<figcaption>{escape(text)}</figcaption>" if text else ""


def _verdict(cell: str) -> str:
    return {"✓": "good", "✗": "bad"}.get(cell[-1:], "")
