"""Tries the rules on an image. The running node and ``rules explain`` both decide here."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from pydicom.dataset import Dataset

from dicomnode.rules.conditions import Check
from dicomnode.rules.facts import Facts
from dicomnode.rules.hours import Hours
from dicomnode.rules.rule import Rule
from engine.errors import NotConvertible
from engine.kernels.body_parts import BodyPart, BodyPartFinding, find_body_part
from engine.kernels.conversion import Conversion
from engine.kernels.names import Kernel, kernel_of, parse_maker
from engine.kernels.targets import Target
from engine.models.info import ModelInfo
from engine.reading import convertible_frames
from engine.reading.attributes import text

if TYPE_CHECKING:
    from dicomnode.settings.model import Settings


@dataclass(frozen=True)
class Trial:
    """One rule, tried on one image."""

    rule: str
    checks: tuple[Check, ...]
    exception: tuple[Check, ...]  # the conditions of an `unless` that held

    @property
    def matched(self) -> bool:
        return all(check.holds for check in self.checks) and not self.exception


@dataclass(frozen=True)
class Outcome:
    """The conversion for one target, or why there is none."""

    target: Target
    conversion: Conversion | None = None
    reason: str | None = None
    held: str | None = None  # why the conversion may not be sent, and the way out

    def as_json(self) -> dict[str, object]:
        if self.conversion is None:
            return {"target": str(self.target), "skipped": self.reason}
        return {
            "target": str(self.target),
            "kernel": self.conversion.target_kernel,
            "beta": self.conversion.beta,
            "grade": self.conversion.grade,
            "held": self.held,
        }


@dataclass(frozen=True)
class Decision:
    rule: str | None = None
    reason: str | None = None  # why nothing is converted; None if something is
    kernel: Kernel | None = None  # the source of the conversions: the image's own, or the rule's stand-in
    stands_in: bool = False
    body_part: BodyPart | None = None  # of several in one scan, the one that picks the usual kernel
    body_part_evidence: str | None = None  # the keyword of the attribute that decided
    priority: int = 0
    hours: Hours | None = None
    model: ModelInfo | None = None
    send_to: tuple[str, ...] = ()
    outcomes: tuple[Outcome, ...] = ()
    skip_existing: bool = True
    tried: tuple[Rule, ...] = field(default=(), repr=False)  # up to the rule that matched
    facts: Facts | None = field(default=None, repr=False, compare=False)

    @property
    def trials(self) -> tuple[Trial, ...]:
        """Each condition of the rules that were tried. These quote the image's attributes."""
        return tuple(_try(rule, self.facts) for rule in self.tried if self.facts)

    @property
    def conversions(self) -> tuple[Outcome, ...]:
        return tuple(outcome for outcome in self.outcomes if outcome.conversion is not None)

    def as_json(self) -> dict[str, object]:
        """For the audit. It holds no patient data."""
        return {
            "rule": self.rule,
            "reason": self.reason,
            "kernel": self.kernel and str(self.kernel),
            "stands_in": self.stands_in,
            "body_part": self.body_part,
            "body_part_evidence": self.body_part_evidence,
            "priority": self.priority,
            "hours": self.hours and str(self.hours),
            "model": self.model and self.model.hash,
            "targets": [outcome.as_json() for outcome in self.outcomes],
            "send_to": list(self.send_to if self.conversions else ()),
        }


def decide(
    settings: "Settings",
    header: Dataset,
    calling_ae: str | None,
    *,
    any_age: bool = False,
    before: Decision | None = None,
) -> Decision:
    """Take the first rule that matches. A skip is a decision with a reason; only damage raises.

    ``before`` is the decision for another image under the same settings. It spares trying hundreds of rules
    on each slice of a series that none of them wants.
    """
    try:
        frame = next(iter(convertible_frames(header).values()))
    except NotConvertible as error:
        return Decision(reason=str(error))
    try:
        kernel, no_kernel = kernel_of(header), ""
    except NotConvertible as error:
        kernel, no_kernel = None, str(error)
    maker = kernel.maker if kernel else parse_maker(text(frame, "Manufacturer"))
    body = find_body_part(frame, settings.body_part_words)
    facts = Facts(frame, calling_ae and calling_ae.strip(), kernel, maker, body)

    if before and before.rule is None and before.facts and before.facts.agree(facts):
        return before
    seen = Decision(kernel=kernel, body_part=body.primary, body_part_evidence=body.decided_by, facts=facts)
    for count, rule in enumerate(settings.rules, 1):
        if rule.matches(facts):
            seen = replace(seen, tried=settings.rules[:count])
            if not any_age and (why := rule.too_old(frame)):
                return replace(seen, rule=rule.name, reason=why)
            return _apply(rule, facts, seen, no_kernel)
    described = f"kernel {kernel}, body part {' and '.join(body.parts) or 'unknown'}" if kernel else no_kernel
    return replace(seen, tried=settings.rules, reason=f"no rule matches: {described}")


def _try(rule: Rule, facts: Facts) -> Trial:
    exceptions = (tuple(conditions.check(facts, rule.repertoire)) for conditions in rule.unless)
    held = next((checks for checks in exceptions if all(check.holds for check in checks)), ())
    return Trial(rule.name, tuple(rule.when.check(facts, rule.repertoire)), held)


def _apply(rule: Rule, facts: Facts, seen: Decision, no_kernel: str) -> Decision:
    decision = replace(
        seen,
        rule=rule.name,
        priority=rule.priority,
        hours=rule.hours,
        model=rule.model,
        send_to=rule.send_to,
        skip_existing=rule.skip_existing,
    )
    try:
        source = _source(rule, facts, no_kernel)
    except NotConvertible as error:
        return replace(decision, reason=str(error))
    # A scan from chest to pelvis counts as an abdomen for a rule that asks for one.
    asked = tuple(part for part in facts.body.parts if part in rule.when.body_part)
    part = BodyPartFinding(asked or facts.body.parts).primary
    outcomes: list[Outcome] = []
    for target in rule.convert_to:
        try:
            conversion = rule.repertoire.choose(source, target, part)
        except NotConvertible as error:
            outcomes.append(Outcome(target, reason=str(error)))
            continue
        same = next((earlier for earlier in outcomes if earlier.conversion == conversion), None)
        outcomes.append(
            Outcome(target, reason=f"the same as {same.target}")
            if same
            else Outcome(target, conversion, held=_held(rule, conversion))
        )
    decision = replace(
        decision, body_part=part, kernel=source, stands_in=source != facts.kernel, outcomes=tuple(outcomes)
    )
    if decision.conversions:
        return decision
    return replace(decision, reason="; ".join(dict.fromkeys(str(outcome.reason) for outcome in outcomes)))


def _held(rule: Rule, conversion: Conversion) -> str | None:
    if conversion.grade != "estimated" or rule.allow_estimated or not rule.send_to:
        return None
    target = conversion.target_kernel or f"beta {conversion.beta:g}"
    return (
        f"the conversion from {conversion.source_kernel} to {target} is estimated: {conversion.caution}; "
        "run `dicomnode calibrate` on an exam reconstructed with both kernels, then `dicomnode model use`, "
        f"or add `allow_estimated: true` to rule {rule.name}"
    )


def _source(rule: Rule, facts: Facts, no_kernel: str) -> Kernel:
    """A stand-in never overrides a kernel that the model trained on, nor takes a sharp one for a soft."""
    own, known = facts.kernel, rule.repertoire
    if rule.stand_in is None or (own and known.resolve(own) in known.trained):
        if own is None:
            raise NotConvertible(no_kernel)
        return own
    stand_in = known.named(rule.stand_in, facts.maker)
    known.check_stand_in(own, stand_in, "add `kernel: {kind}` to the rule's `when`")
    return stand_in
