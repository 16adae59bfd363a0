"""One entry under ``rules:``."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, PlainValidator, PrivateAttr, ValidationInfo, model_validator
from pydicom.dataset import Dataset

from dicomnode.rules.age import in_words, study_moment
from dicomnode.rules.conditions import KINDS, AnyOf, Conditions, kernel_name
from dicomnode.rules.facts import Facts
from dicomnode.rules.hours import Hours
from dicomnode.settings.base import Duration, Mistake, OneOrMany, Section, beside_the_file, one_of
from engine.errors import DicomnodeError, ModelFileError
from engine.kernels.catalogue import shipped_catalogue
from engine.kernels.repertoire import Repertoire
from engine.kernels.targets import Target, parse_target
from engine.models.info import ModelInfo, read_model_info


def _target(written: object) -> Target:
    try:
        return parse_target(written)
    except DicomnodeError:
        if isinstance(written, dict) and any(key[:1].isdigit() or ":" in key for key in written):
            raise ValueError("expected a beta as {beta: 0.3}, with a space and a decimal point") from None
        raise ValueError(
            "expected soft, sharp, a kernel such as LUNG, or {beta: B} with B from 0 (sharp) to 1 (soft)"
        ) from None


def _hours(written: object) -> Hours:
    return Hours.parse(written if isinstance(written, str) else "")


def _model(written: object, info: ValidationInfo) -> ModelInfo:
    if not isinstance(written, str | None):
        raise ValueError("expected the path of a model file")
    context = info.context or {}
    try:
        if written is None:
            return context.get("model") or read_model_info()
        file, read = beside_the_file(Path(written), info), context.setdefault("models", {})
        model: ModelInfo = read.get(file) or read_model_info(file)
        read[file] = model  # many rules may name one file
        return model
    except ModelFileError as error:
        raise ValueError(f"expected a usable model, but {error}") from None


def _once_each(values: tuple[object, ...]) -> tuple[object, ...]:
    return tuple(dict.fromkeys(values))


def _some_condition(exception: Conditions) -> Conditions:
    if not exception.model_fields_set:
        raise ValueError("expected at least one condition, or the rule could never match")
    return exception


class Rule(Section):
    name: Annotated[str, Field(min_length=1)]
    when: Conditions = Conditions()
    unless: OneOrMany[Annotated[Conditions, AfterValidator(_some_condition)]] = ()
    convert_to: Annotated[AnyOf[Annotated[Target, PlainValidator(_target)]], AfterValidator(_once_each)]
    send_to: Annotated[OneOrMany[str], AfterValidator(_once_each)] = ()  # with none, it is a trial
    allow_estimated: bool = False  # send a conversion of this grade, instead of holding it
    skip_existing: bool = True  # send no target that the scanner has sent itself for the same slices
    max_age: Annotated[Duration, Field(gt=0)] | None = None  # of the study
    priority: Annotated[int, Field(ge=-1_000_000, le=1_000_000)] = 0  # higher goes first
    hours: Annotated[Hours | None, PlainValidator(_hours)] = None
    model: Annotated[ModelInfo, PlainValidator(_model), Field(default=None, validate_default=True)]
    stand_in: Annotated[str, AfterValidator(kernel_name)] | None = Field(default=None, alias="from")
    _repertoire: Repertoire = PrivateAttr()

    @property
    def repertoire(self) -> Repertoire:
        """What the rule's model converts, with the site's kernels."""
        return self._repertoire

    @model_validator(mode="after")
    def _kernels_are_the_models(self, info: ValidationInfo) -> Self:
        """A kernel that the model lacks would otherwise show only as series skipped, days later."""
        context = info.context or {}
        own = Repertoire(self.model, context.get("catalogue") or shipped_catalogue())
        shared = context.setdefault("repertoires", {})  # each works out its kernels once
        self._repertoire = known = shared.setdefault(self.model.file, own)
        if self.stand_in is not None and not known.knows(known.named(self.stand_in)):
            raise Mistake(_not_the_models(self.stand_in, known, "a kernel that the model converts"), "from")
        for index, target in enumerate(self.convert_to):
            if target.kernel is not None and not known.same_name(target.kernel):
                what = "soft, sharp, a beta, or a kernel that the model converts to"
                raise Mistake(_not_the_models(target.kernel, known, what), "convert_to", index)
        return self

    def __str__(self) -> str:
        when = str(self.when) or "every convertible series"
        unless = "".join(f", unless {exception}" for exception in self.unless)
        targets = ", ".join(map(str, self.convert_to))
        extras: dict[str, object] = {"from": self.stand_in, "priority": self.priority, "hours": self.hours}
        extras["max_age"] = self.max_age and in_words(self.max_age)
        extras["allow_estimated"] = self.allow_estimated and "true"
        extras["skip_existing"] = not self.skip_existing and "false"
        more = "".join(f"; {key} {value}" for key, value in extras.items() if value)
        where = ", ".join(self.send_to) or "nowhere (a trial)"
        return f"{self.name}: {when}{unless} => {targets} => {where}{more}"

    def matches(self, facts: Facts) -> bool:
        """Stops at the first condition that settles it."""

        known = self.repertoire

        def hold(conditions: Conditions) -> bool:
            return all(check.holds for check in conditions.check(facts, known))

        return hold(self.when) and not any(map(hold, self.unless))

    def too_old(self, header: Dataset) -> str | None:
        """Why the age limit keeps this study out, if it does. The reason gives no date of the patient's."""
        if self.max_age is None:
            return None
        limit = f"the rule's max_age of {in_words(self.max_age)}"
        if (moment := study_moment(header)) is None:
            return f"the study has no date, so it cannot meet {limit}; `dicomnode fetch` ignores that limit"
        if (datetime.now(UTC) - moment).total_seconds() > self.max_age:
            return f"the study is older than {limit}; `dicomnode fetch` and a rerun ignore that limit"
        return None

    def unconvertible_kernels(self) -> list[str]:
        """The kernels that ``when`` names and that this rule can only skip."""
        named = [] if self.stand_in else [name for name in self.when.kernel if name not in KINDS]
        return [name for name in named if not self.repertoire.same_name(name)]


def _not_the_models(written: str, known: Repertoire, what: str) -> str:
    spellings = [*(spelling for kernel in known.kernels for spelling in (str(kernel), kernel.name)), *KINDS]
    listed = ["those that `dicomnode kernels` lists"] if known.model.header.catalogue else known.kernels
    return one_of(written, map(str, listed), what, also=spellings)
