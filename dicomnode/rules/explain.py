"""What the node would do with some files, and why."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from dicomnode.rules.decision import Decision, Outcome, Trial, decide
from dicomnode.settings.model import Settings
from dicomnode.text import printable
from engine.errors import NotConvertible, UnreadableImage
from engine.reading import find_files, read_dataset, series_key
from engine.reading.attributes import text


@dataclass
class Explanation:
    """Files that share one fate: usually a series, or the odd ones in it."""

    path: Path  # the file that the decision was made on
    decision: Decision
    series_uid: str | None = None  # None for files that cannot be read as DICOM
    description: str = ""
    files: int = 0

    def as_json(self) -> dict[str, object]:
        return {
            "series_uid": self.series_uid,
            "series_description": self.description,
            "path": str(self.path),
            "files": self.files,
            **self.decision.as_json(),
            "rules": [
                {
                    "name": trial.rule,
                    "matched": trial.matched,
                    "when": [vars(check) for check in trial.checks],
                    "unless": [vars(check) for check in trial.exception],
                }
                for trial in self.decision.trials
            ],
        }


def explain(settings: Settings, paths: Iterable[Path], calling_ae: str | None) -> list[Explanation]:
    """As in the node, once a rule takes one image it takes all of that series and kernel that can convert."""
    groups: dict[tuple[object, ...], Explanation] = {}
    for path in find_files(paths):
        key, found = _explain_file(settings, path, calling_ae)
        group = groups.setdefault(key, found)
        if found.decision.conversions and not group.decision.conversions:
            group.path, group.decision = found.path, found.decision
        group.files += 1
    return list(groups.values())


def _explain_file(
    settings: Settings, path: Path, calling_ae: str | None
) -> tuple[tuple[object, ...], Explanation]:
    try:
        header = read_dataset(path, pixels=False)
        decision = decide(settings, header, calling_ae)
    except (NotConvertible, UnreadableImage, OSError) as error:
        return (str(error),), Explanation(path, Decision(reason=str(error)))
    fate = text(header, "ConvolutionKernel") if decision.facts else decision.reason
    series = text(header, "SeriesInstanceUID"), text(header, "SeriesDescription")
    return (series_key(header), fate), Explanation(path, decision, *series)


def explanation_lines(explanation: Explanation, settings: Settings) -> Iterator[str]:
    return map(printable, _lines(explanation, settings))


def _lines(explanation: Explanation, settings: Settings) -> Iterator[str]:
    decision, others = explanation.decision, explanation.files - 1
    yield f"{explanation.path}" + (f" and {others} more" if others else "")
    if explanation.series_uid is not None:
        yield f'  series {explanation.series_uid or "with no UID"} "{explanation.description}"'
    for trial in decision.trials:
        yield from _trial_lines(trial)
    if decision.rule is not None and (later := settings.rules[len(decision.tried) :]):
        yield f"  not tried, since the first match wins: {', '.join(rule.name for rule in later)}"
    if decision.conversions:
        yield from _plan_lines(decision, settings)
    else:
        yield f"  => skipped: {decision.reason}"
    if explanation.series_uid is not None:
        for name in settings.node.forward_to:
            yield f"  => forward unchanged to {name} ({settings.destinations[name]})"


def _trial_lines(trial: Trial) -> Iterator[str]:
    verdict = "matches" if trial.matched else "does not match"
    yield f"  rule {trial.rule} {verdict}" + ("" if trial.checks else " (it has no `when`)")
    for check in trial.checks:
        yield f"    {'yes' if check.holds else 'NO '}  {check}"
    if trial.exception:
        yield f"    NO   its `unless` holds: {' and '.join(map(str, trial.exception))}"


def _plan_lines(decision: Decision, settings: Settings) -> Iterator[str]:
    source = f"{decision.kernel}{' (the stand-in)' if decision.stands_in else ''}"
    for outcome in decision.outcomes:
        if outcome.conversion is None:
            yield f"  => skip {outcome.target}: {outcome.reason}"
        else:
            yield f"  => convert {source} to {_result(outcome)}"
            caution = None if outcome.held else outcome.conversion.caution
            yield f"     grade: {outcome.conversion.grade}" + (f" ({caution})" if caution else "")
            if outcome.held:
                yield f"     held, not sent: {outcome.held}"
    if not decision.send_to:
        yield "  => send nowhere, since the rule is a trial"
    for name in decision.send_to if any(not outcome.held for outcome in decision.conversions) else ():
        yield f"  => send to {name} ({settings.destinations[name]})"
    assert decision.model is not None
    hours = f"only at {decision.hours}" if decision.hours else "at any hour"
    yield f"     with model {decision.model.hash[:12]}, priority {decision.priority}, {hours}"


def _result(outcome: Outcome) -> str:
    assert outcome.conversion is not None
    path = outcome.conversion.path
    meaning = outcome.conversion.target_kernel or f"between {path.sharp} at 0 and {path.soft} at 1"
    return meaning if outcome.target.kernel else f"{outcome.target} ({meaning})"
