"""The log: one line for each event, on standard error, and never a patient's name."""

import json
import logging
import os
import warnings
from datetime import UTC, datetime

from dicomnode.text import printable

_INHERITED_FORMAT = "DICOMNODE_LOG_FORMAT"


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def start_logging(log_format: str | None = None) -> None:
    """The node gives ``node.log_format``. The processes that it starts leave it out, and take the node's."""
    if log_format is not None:
        os.environ[_INHERITED_FORMAT] = log_format
    as_json = os.environ.get(_INHERITED_FORMAT) == "json"
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if as_json else _OneLine("%(asctime)s %(levelname)-7s %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(as_json)
    logging.getLogger("dicomnode").setLevel(logging.INFO)
    # These quote the values that they find fault with, and a value can be a name.
    for library in ("pydicom", "pynetdicom"):
        logging.getLogger(library).propagate = False
        logging.getLogger(library).addHandler(logging.NullHandler())
        warnings.filterwarnings("ignore", module=library)
