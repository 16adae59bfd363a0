"""One conversion that a model can make."""

from dataclasses import dataclass

from engine.kernels.curves import Curves, Grade
from engine.models.info import KernelPath

_CAUTIONS = {
    "published": "no measured pair connects these kernels, so the result rests on their separate curves",
    "estimated": "a kernel's curve is an estimate, so sharpness and noise may be far from the scanner's own",
}


@dataclass(frozen=True)
class Conversion:
    """From the position ``alpha`` on a path to the position ``beta`` (the paper's eq. 10).

    The path is one of the model's, or else one made of catalogue kernels, which ``curves`` alone describe.
    """

    path: KernelPath
    alpha: float
    beta: float
    grade: Grade = "measured"
    curves: Curves | None = None
    number: int | None = None  # the last three digits of the SeriesNumber

    def __post_init__(self) -> None:
        if self.grade == "measured" and self.path.grade == "unpaired":  # as in plans stored with no grade
            object.__setattr__(self, "grade", "estimated")

    @classmethod
    def between(cls, path: KernelPath, source: str, target: str) -> "Conversion":
        return cls(path, path.positions[source], path.positions[target])

    @property
    def sharpens(self) -> bool:
        return self.beta < self.alpha

    @property
    def source_kernel(self) -> str | None:
        return self._kernel_at(self.alpha)

    @property
    def target_kernel(self) -> str | None:
        """The real kernel that the result imitates; None for a beta between kernels."""
        return self._kernel_at(self.beta)

    @property
    def caution(self) -> str | None:
        """What a person should know before trusting the result; None for a measured conversion."""
        return _CAUTIONS.get(self.grade)

    def _kernel_at(self, position: float) -> str | None:
        return next((kernel for kernel, at in self.path.positions.items() if at == position), None)
