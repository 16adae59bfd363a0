"""What a model can convert, and which conversion a target means for a given source."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from engine.errors import NotConvertible
from engine.kernels.body_parts import BodyPart
from engine.kernels.catalogue import Catalogue, shipped_catalogue, stem
from engine.kernels.conversion import Conversion
from engine.kernels.curves import Grade, weakest
from engine.kernels.names import Kernel, Kind, parse_kernel
from engine.kernels.numbering import target_number
from engine.kernels.targets import Target
from engine.kernels.usual import from_soft_to_sharp, made_up_path, serves, usual_kernel, usual_path
from engine.models.info import SHARP, SOFT, KernelPath, ModelInfo

ENDS: dict[Kind, float] = {"soft": SOFT, "sharp": SHARP}


@lru_cache(maxsize=1024)
def positions(path: KernelPath) -> Mapping[Kernel, float]:
    return {parse_kernel(name): position for name, position in path.positions.items()}


@dataclass(frozen=True)
class Repertoire:
    """A model's own paths and, if it takes curves, any two kernels of the catalogue."""

    model: ModelInfo
    catalogue: Catalogue = field(default_factory=shipped_catalogue)

    @cached_property
    def paths(self) -> list[KernelPath]:
        """The model's paths, less those that a calibration of the same kernels has taken the place of."""
        first: dict[tuple[str, ...], KernelPath] = {}
        for path in self.model.paths:
            first.setdefault(tuple(path.positions), path)
        return list(first.values())

    @cached_property
    def trained(self) -> list[Kernel]:
        """The kernels on the model's own paths."""
        return list(dict.fromkeys(kernel for path in self.model.paths for kernel in [*positions(path)][::-1]))

    @cached_property
    def kernels(self) -> list[Kernel]:
        """All that it converts, bar the other forms of a listed kernel."""
        listed = self.catalogue.entries if self.model.header.catalogue else ()
        aliases = [alias for alias in self.catalogue.aliases if self.knows(alias)]
        return list(dict.fromkeys([*self.trained, *listed, *aliases]))

    def resolve(self, kernel: Kernel) -> Kernel:
        """A name that the model was trained or calibrated on is itself, whatever a site once said of it."""
        return kernel if kernel in self.trained else self.catalogue.resolve(kernel)

    def knows(self, kernel: Kernel) -> bool:
        return self.resolve(kernel) in self.trained or self._has_curve(kernel)

    def kind(self, kernel: Kernel) -> Kind | None:
        """Soft or sharp by the catalogue, the maker's naming, or the end of the model's path that it is."""
        kernel = self.resolve(kernel)
        if (listed := self.catalogue.entries.get(kernel)) or kernel.kind:
            return listed.kind if listed else kernel.kind
        found = (positions(path)[kernel] for path in self._own(kernel))
        return next((kind for at in found for kind, end in ENDS.items() if at == end), None)

    def named(self, written: str, manufacturer: str = "") -> Kernel:
        """The kernel that a person means: the image's own maker's, or else the only one of that name."""
        kernel = parse_kernel(written, manufacturer)
        if self.knows(kernel) or ":" in written:
            return kernel
        same_name = self.same_name(written)
        return same_name[0] if len(same_name) == 1 else kernel

    def same_name(self, written: str) -> list[Kernel]:
        """The kernels of any maker that a name can mean."""
        spellings = {parse_kernel(written, maker) for maker in {kernel.maker for kernel in self.kernels}}
        return list(filter(self.knows, spellings))

    def check_stand_in(self, own: Kernel | None, stand_in: Kernel, remedy: str) -> None:
        """Refuse to take a sharp image for a soft one, which would sharpen it twice, or the reverse."""
        own_kind, kind = own and self.resolve(own).kind, self.kind(stand_in)
        if own_kind and kind and own_kind != kind:
            raise NotConvertible(
                f"its kernel {own} is {own_kind}, so the {kind} kernel {stand_in} cannot stand in for it; "
                + remedy.format(kind=kind)
            )

    def choose(self, source: Kernel, target: Target, body_part: BodyPart | None = None) -> Conversion:
        """The conversion that a target means, or ``NotConvertible`` with the way out."""
        if target.kernel is not None:
            return self.between(source, self.named(target.kernel, source.maker))
        source = self._source(source)
        beta = target.beta if target.kind is None else ENDS[target.kind]
        assert beta is not None
        for path in self._meant(source, target.kind, body_part):
            at = {position: kernel for kernel, position in positions(path).items()}
            if at.get(beta) == source:
                continue
            if beta in at and path not in self.model.paths:
                return self.between(source, at[beta])
            return self.along(source, path, beta)
        raise NotConvertible(f"its kernel {source} already is the target ({target})")

    def between(self, source: Kernel, target: Kernel) -> Conversion:
        """The conversion from one kernel to another, or ``NotConvertible`` with the way out."""
        if self.resolve(source) == self.resolve(target):
            raise NotConvertible(f"its kernel {source} already is the target ({target})")
        source, target = self._source(source), self.resolve(target)
        places = [
            (kernel, path, at)
            for path in sorted(self._paths(source), key=lambda path: not path.calibrated)
            for kernel, at in positions(path).items()
            if kernel != source
        ]
        # A name without its mode letter also means the form that the source is usually converted to.
        matches = [place for place in places if place[0] == target]
        for _, path, at in matches or [place for place in places if stem(place[0]) == target]:
            return self.along(source, path, at)
        if not (self._has_curve(source) and self._has_curve(target)):
            reachable = " or ".join(dict.fromkeys(kernel.name for kernel, _, _ in places))
            raise NotConvertible(
                f"the model has no conversion from {source} to {target}; "
                + (f"ask for {reachable} by name or for a beta, or " if reachable else "")
                + self._ways_to_add(target if self._has_curve(source) else source)
            )
        if stem(source) == stem(target):
            raise NotConvertible(f"its kernel {source} already is the target ({target}), in another form")
        path = made_up_path(self.catalogue, source, target)
        return self.along(source, path, positions(path)[target])

    def _has_curve(self, kernel: Kernel) -> bool:
        return self.model.header.catalogue and self.catalogue.entry(kernel) is not None

    def _source(self, source: Kernel) -> Kernel:
        if self.knows(source):
            return self.resolve(source)
        known = (
            "`dicomnode kernels` lists those that it knows"
            if self.model.header.catalogue
            else f"it converts from {', '.join(map(str, self.trained))}"
        )
        raise NotConvertible(
            f"the model has no conversion from {source}; {known}. If one of those is the same kernel, name "
            f"it with `from:` in the rule, or --from for convert; otherwise {self._ways_to_add(source)}"
        )

    def _ways_to_add(self, kernel: Kernel) -> str:
        if not self.model.header.catalogue:
            return "use a model trained for that pair"
        return (
            f"add a curve for {kernel} under `kernels:`, or run `dicomnode calibrate` on exams that have it"
        )

    def _own(self, source: Kernel) -> list[KernelPath]:
        return [path for path in self.paths if source in positions(path)]

    def _usual(self, source: Kernel, body_part: BodyPart) -> list[KernelPath]:
        path = usual_path(self.catalogue, source, body_part) if self._has_curve(source) else None
        if path is None:
            return []
        return [next((own for own in self._own(source) if own.positions == path.positions), path)]

    def _paths(self, source: Kernel) -> list[KernelPath]:
        """The model's paths through a source, then its usual ones. Their order gives the SeriesNumber."""
        usual = (path for part in (BodyPart.CHEST, BodyPart.HEAD) for path in self._usual(source, part))
        return list(dict.fromkeys([*self._own(source), *usual]))

    def _meant(self, source: Kernel, kind: Kind | None, body_part: BodyPart | None) -> list[KernelPath]:
        """The paths that ``soft``, ``sharp`` or (with no kind) a beta may refer to, the likeliest first."""
        own = self._own(source)
        if self._has_curve(source):
            own = [path for path in own if not path.calibrated or from_soft_to_sharp(path)]
        if body_part is not None:
            usual = usual_kernel(source, kind or "sharp", body_part)
            own.sort(key=lambda path: usual not in positions(path))
        if calibrated := [path for path in own if path.calibrated and serves(path, source, body_part)]:
            return calibrated
        if own and (kind is None or body_part is None):
            return own
        if paths := self._usual(source, body_part or BodyPart.CHEST) or own:
            return paths
        raise NotConvertible(
            f"{source.maker} has no other kernel with a curve, so soft, sharp and a beta mean nothing for "
            f"{source}; ask for another maker's kernel by name, such as siemens:B70f"
        )

    def along(self, source: Kernel, path: KernelPath, beta: float) -> Conversion:
        """From a kernel on a path to any position on it."""
        at = positions(path)
        ends = {position: kernel for kernel, position in at.items()}
        towards = ends.get(beta) or ends[SHARP if beta < at[source] else SOFT]
        catalogue = self.catalogue
        grade: Grade = catalogue.grade(source, towards)
        if path in self.model.paths:
            grade = "measured" if path.grade == "paired" else weakest("published", grade)
            # The engine checks a learned pair against its curves, and a site's rough one would refuse it.
            if shipped_catalogue().grade(*at) == "measured":
                catalogue = shipped_catalogue()
        conversion = Conversion(path, at[source], beta, grade, catalogue.curves(path, grade))
        return replace(conversion, number=target_number(conversion, self._paths(source)))
