"""One conversion, with the real pairs that it is judged on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.inference import Engine
from engine.kernels.conversion import Conversion
from engine.kernels.names import parse_kernel
from engine.kernels.repertoire import Repertoire
from trainer.data.pairs import KernelPair
from trainer.data.store import Item
from trainer.evaluation.metrics import Image, Mask
from trainer.evaluation.scores import planes
from trainer.physics.grid import Point

UNCONVERTED, FILTER, CONVERTED, TRUE = VERSIONS = ("unconverted", "linear filter", "converted", "true")


@dataclass(frozen=True)
class Case:
    engine: Engine
    source: str
    target: str
    conversion: Conversion
    pairs: Sequence[Item]
    to_soft: bool

    @property
    def has_filter(self) -> bool:
        """A model with no spectral stage has none for kernels whose curves are unknown."""
        return bool(self.engine.model.header.architecture["spectral"] or self.conversion.curves)

    def load(self, item: Item) -> tuple[Image, Image, Mask]:
        """The source, the real target and the padding."""
        images, padding = item.load()
        source, target = planes(self.to_soft)
        return images[source], images[target], padding

    def convert(self, hu: Image, padding: Mask | None, spacing_mm: Point) -> Image:
        masks = None if padding is None else padding[None]
        return np.asarray(self.engine.convert(hu[None], masks, spacing_mm, self.conversion)[0])

    def filter(self, hu: Image, padding: Mask | None, spacing_mm: Point) -> Image:
        masks = None if padding is None else padding[None]
        return np.asarray(self.engine.filter(hu[None], masks, spacing_mm, self.conversion)[0])

    def versions(self, item: Item) -> dict[str, Image]:
        """A slice in each of VERSIONS, in whole HU as a file would hold it."""
        source, truth, padding = self.load(item)
        arguments = source, padding, item.spacing_mm
        filtered = {FILTER: self.filter(*arguments).round()} if self.has_filter else {}
        return {UNCONVERTED: source, **filtered, CONVERTED: self.convert(*arguments).round(), TRUE: truth}


def both_ways(engine: Engine, repertoire: Repertoire, pair: KernelPair, items: Sequence[Item]) -> list[Case]:
    """To soft and to sharp, as `convert` would choose them. Raises ``NotConvertible``."""
    return [
        Case(engine, a, b, repertoire.between(parse_kernel(a), parse_kernel(b)), items, to_soft)
        for a, b, to_soft in ((pair.sharp, pair.soft, True), (pair.soft, pair.sharp, False))
    ]
