"""What a person asks of ``dicomnode convert`` or the Python API, and the plan that it gives for a series."""

from dataclasses import dataclass, field
from functools import cached_property

from pydicom.dataset import Dataset

from engine.errors import DicomnodeError, NotConvertible
from engine.kernels.body_parts import BodyPart, find_body_part, parse_body_part
from engine.kernels.catalogue import Catalogue, shipped_catalogue
from engine.kernels.names import Kernel, kernel_of
from engine.kernels.repertoire import Repertoire
from engine.kernels.targets import Target, parse_target
from engine.models.info import ModelInfo
from engine.reading.attributes import text
from engine.writing.plan import Plan, plan_series


@dataclass(frozen=True)
class Request:
    model: ModelInfo
    target: Target
    source: str | None = None  # overrides or supplies the images' kernel
    body_part: BodyPart | None = None  # overrides or supplies their body part
    catalogue: Catalogue = field(default_factory=shipped_catalogue, hash=False)

    @classmethod
    def parse(
        cls,
        model: ModelInfo,
        to: str | None,
        beta: float | None,
        source: str | None,
        body_part: str | None,
        catalogue: Catalogue | None = None,
    ) -> "Request":
        if (to is None) == (beta is None):
            raise DicomnodeError("expected one target: `to` (soft, sharp or a kernel) or `beta` (0 to 1)")
        target = parse_target({"beta": beta} if to is None else to)
        part = None if body_part is None else parse_body_part(body_part)
        return cls(model, target, source, part, catalogue or shipped_catalogue())

    @cached_property
    def repertoire(self) -> Repertoire:
        return Repertoire(self.model, self.catalogue)

    def kernel(self, header: Dataset) -> Kernel:
        if self.source is None:
            return kernel_of(header)
        stand_in = self.repertoire.named(self.source, text(header, "Manufacturer"))
        try:
            own = kernel_of(header)
        except NotConvertible:
            return stand_in
        self.repertoire.check_stand_in(
            own, stand_in, "convert it with no source kernel, or one of its own kind"
        )
        return stand_in

    def plan(self, header: Dataset, run: int = 0) -> Plan:
        """Plan the conversion of this image's series, or raise ``NotConvertible``."""
        part = self.body_part or find_body_part(header).primary
        conversion = self.repertoire.choose(self.kernel(header), self.target, part)
        return plan_series(header, self.model, conversion, body_part=part, run=run)
