"""What is known about an image when the rules are tried."""

from dataclasses import dataclass, field

from pydicom.dataset import Dataset

from engine.kernels.body_parts import BodyPartFinding
from engine.kernels.names import Kernel
from engine.reading.attributes import DAMAGE, element, items, standard_vr, tag_of, texts

BINARY_NUMBERS = {"US", "SS", "UL", "SL", "UV", "SV", "FL", "FD"}


@dataclass(frozen=True)
class Facts:
    header: Dataset  # flat: for a multi-frame image, that of its first convertible frame
    calling_ae: str | None
    kernel: Kernel | None
    maker: str
    body: BodyPartFinding
    _read: dict[str, list[str]] = field(default_factory=dict, init=False, repr=False, compare=False)

    def values(self, keywords: str) -> list[str]:
        """Each value of an attribute, as text. ``A.B`` is B in any item of the sequence A."""
        if keywords not in self._read:  # hundreds of rules may ask
            self._read[keywords] = self._values(keywords)
        return self._read[keywords]

    def agree(self, other: "Facts") -> bool:
        """Whether another image is the same in all that has been asked about this one."""
        known = ("calling_ae", "kernel", "maker", "body")
        return all(getattr(self, name) == getattr(other, name) for name in known) and all(
            other.values(keywords) == values for keywords, values in self._read.items()
        )

    def _values(self, keywords: str) -> list[str]:
        *sequences, keyword = keywords.split(".")
        holders = [self.header]
        for sequence in sequences:
            holders = [item for holder in holders for item in items(holder, sequence)]
        binary = standard_vr(int(tag_of(keyword)))[:2] in BINARY_NUMBERS
        return [value for holder in holders for value in (_numbers if binary else texts)(holder, keyword)]


def _numbers(holder: Dataset, keyword: str) -> list[str]:
    found = element(holder, keyword)
    if found is None:
        return []
    try:
        decoded = Dataset({found.tag: found})[found.tag]  # in a copy: the source keeps its bytes
    except DAMAGE:
        return []
    return [str(value) for value in (decoded.value if decoded.VM > 1 else [decoded.value][: decoded.VM])]
