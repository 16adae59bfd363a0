"""The log: one line for each event, on standard error, and never a patient's name."""

import logging
import warnings

from dicomnode.text import printable


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(asctime)s %(levelname)-7s %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("dicomnode").setLevel(logging.INFO)
    # These quote the values that they find fault with, and a value can be a name.
    for library in ("pydicom", "pynetdicom"):
        logging.getLogger(library).propagate = False
        logging.getLogger(library).addHandler(logging.NullHandler())
        warnings.filterwarnings("ignore", module=library)
