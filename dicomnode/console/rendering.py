"""Templates, and how values are worded in them. Everything is escaped, so text from DICOM stays text."""

import re
from datetime import datetime
from functools import partial
from importlib.metadata import version
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from dicomnode.console.access import csrf_token
from dicomnode.records.words import counted
from dicomnode.text import printable


def _local(time: str, pattern: str) -> str:
    return datetime.fromisoformat(time).astimezone().strftime(pattern)


def _day(written: str | None) -> str:
    return re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", written or "")


def _person(name: str) -> str:
    """``DOE^JANE^Q`` as ``DOE, JANE Q``, with each of a name's scripts."""
    groups = (group.partition("^") for group in name.split("="))
    names = (f"{family}, {rest.replace('^', ' ').strip()}".strip(", ") for family, _, rest in groups)
    return " / ".join(filter(None, names)) or "(no name)"


def _visible(value: object) -> object:
    """A right-to-left override or a zero-width character could make one patient's ID read as another's."""
    if type(value) is not str:
        return "" if value is None else value
    return "\n".join(printable(line) for line in re.sub(r"[^\S\n]", " ", value).split("\n"))


_TEMPLATES = Environment(
    loader=PackageLoader("dicomnode.console"),
    autoescape=True,
    finalize=_visible,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["version"] = version("dicomnode")
_TEMPLATES.filters |= {
    "moment": partial(_local, pattern="%Y-%m-%d %H:%M"),
    "local": _local,
    "day": _day,
    "person": _person,
    "sentence": lambda text: text[:1].upper() + text[1:],
    "counted": counted,
    "number": "{:,}".format,
    "gigabytes": lambda size: f"{size / 1e9:,.1f} GB",
}


def page(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    site, visit = request.app.state.site, getattr(request.state, "visit", None)
    shared = {
        "user": visit and visit.user,
        "csrf": visit and csrf_token(site, visit.token),
        "ae_title": site.settings.node.ae_title,
    }
    return HTMLResponse(_TEMPLATES.get_template(template).render(shared | values), status)
