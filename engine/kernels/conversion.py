"""One conversion that a model can make."""

from dataclasses import dataclass

from engine.models.info import KernelPath


@dataclass(frozen=True)
class Conversion:
    """From the position ``alpha`` on a model's path to the position ``beta`` (the paper's eq. 10)."""

    path: KernelPath
    alpha: float
    beta: float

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

    def _kernel_at(self, position: float) -> str | None:
        return next((kernel for kernel, at in self.path.positions.items() if at == position), None)
