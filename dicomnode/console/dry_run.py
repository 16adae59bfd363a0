"""Trying pasted rules on the series that came last, beside the rules in use.

The text comes from a browser, so only its rules and words are taken: every other section stays the running
one, and no key in it can make the node open a file or read a variable. It is tried in a process of its own,
since a regular expression or a nest of YAML aliases can take for ever.
"""

import pickle
import resource
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

import yaml
from pydicom import Dataset
from sqlalchemy import Connection, select

from dicomnode.console.messages import Orders
from dicomnode.records.database import Record, reading
from dicomnode.records.folder import DataFolder
from dicomnode.records.schema import CONVERTIBLE, images, series, subjects
from dicomnode.rules import Decision, decide
from dicomnode.rules.rule import Rule
from dicomnode.service.logs import start_logging
from dicomnode.settings.document import Document, SettingsError
from dicomnode.settings.model import Settings
from dicomnode.settings.validation import validate
from engine.errors import DicomnodeError
from engine.reading import read_dataset

EDITABLE = ("body_part_words", "rules")
RECENT = 100  # series
CPU_SECONDS = 20


@dataclass(frozen=True)
class Fate:
    rule: str | None
    targets: list[str]
    send_to: list[str]
    terms: str  # the model, priority, hours and so on
    reason: str | None  # why nothing is converted
    checks: list[str]  # how each rule that was tried came out


@dataclass(frozen=True)
class Tried:
    exam_id: int
    series_id: int
    patient_id: str
    accession: str
    description: str | None
    kernel: str
    changed: bool
    now: Fate
    edited: Fate


@dataclass(frozen=True)
class DryRun:
    notes: list[str]
    series: list[Tried]  # those that would change come first


def editable_text(config: Path) -> str:
    """The sections that a dry run takes, and nothing else of the file, whose comments may hold anything."""
    try:
        root = yaml.compose(config.read_bytes(), yaml.SafeLoader)
    except (OSError, yaml.YAMLError):
        return ""
    entries = root.value if isinstance(root, yaml.MappingNode) else []
    kept = [(key, value) for key, value in entries if key.value in EDITABLE]
    section = yaml.MappingNode("tag:yaml.org,2002:map", kept, flow_style=False)
    return str(yaml.serialize(section, allow_unicode=True, width=100)) if kept else "rules:\n"


def dry_run_apart(orders: Orders, text: str, cpu_seconds: int = CPU_SECONDS) -> DryRun:
    with NamedTemporaryFile("w", encoding="utf-8", errors="replace") as file:
        print(text, end="", file=file, flush=True)
        done = subprocess.run(
            [sys.executable, "-P", "-c", f"from {__name__} import main; main()"],
            input=pickle.dumps((orders, Path(file.name), cpu_seconds)),
            capture_output=True,
            check=False,
        )
    if done.returncode != 0:
        raise DicomnodeError(
            f"the dry run broke off or took over {cpu_seconds} s; the likely cause is a regular expression "
            "that backtracks without end, or YAML that nests too deeply"
        )
    result: DryRun | str = pickle.loads(done.stdout)
    if isinstance(result, str):
        raise SettingsError(result)
    return result


def main() -> None:
    start_logging()
    orders, file, cpu_seconds = pickle.load(sys.stdin.buffer)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))
    try:
        pickle.dump(dry_run(orders, file), sys.stdout.buffer)
    except DicomnodeError as error:
        pickle.dump(str(error), sys.stdout.buffer)


def dry_run(orders: Orders, file: Path) -> DryRun:
    current = orders.settings
    edited, notes = _edited_settings(orders, file)
    folder, tried = DataFolder(current.node.data_dir), []
    with reading(folder) as connection:
        for row, kernel, headers in _recent(connection, folder):
            now, then = (_fate(settings, headers, row.sender) for settings in (current, edited))
            changed = _effect(now) != _effect(then)
            about = (row.subject_id, row.id, row.patient_id, row.accession, row.description)
            tried.append(Tried(*about, kernel, changed, now, then))
    return DryRun(notes, sorted(tried, key=lambda one: not one.changed))


def _edited_settings(orders: Orders, file: Path) -> tuple[Settings, list[str]]:
    running = orders.settings
    try:
        document = Document(file)
        document.file = orders.config  # which `model` paths are relative to
        pasted = document.data
        if not isinstance(pasted, dict) or "rules" not in pasted:
            raise document.error(1, "found no `rules:`; expected it at the left margin, above the rules")
        _refuse_new_models(document, pasted["rules"], orders.config)
        taken = {key: pasted[key] for key in EDITABLE if key in pasted}
        document.data = {"destinations": running.destinations, **taken}
        read = validate(Settings, document, model=running.model, catalogue=running.catalogue)
    except SettingsError as error:
        lines = str(error).replace(f"{file}:", "line ").replace(f"{orders.config}:", "line ")
        raise SettingsError(lines) from None
    edited = running.model_copy(update={key: getattr(read, key) for key in taken})
    known = running.notes()
    notes = [note for note in edited.notes() if note not in known]
    if ignored := [key for key in pasted if key not in EDITABLE]:
        notes.append(
            f"only rules and body_part_words are tried, so these were left out: {', '.join(ignored)}"
        )
    return edited, notes


def _refuse_new_models(document: Document, rules: object, config: Path) -> None:
    if not (named := _models(rules)):
        return
    running = yaml.load(editable_text(config), yaml.BaseLoader) or {}
    allowed = list(_models(running.get("rules")).values())
    for index, model in named.items():
        if model not in allowed:
            raise document.error(
                document.locate(("rules", index, "model")).line,
                "found a `model` that no rule in the configuration names; the console opens no other file. "
                "Try it on the server with `dicomnode rules explain`",
            )


def _models(rules: object) -> dict[int, object]:
    listed = enumerate(rules if isinstance(rules, list) else [rules])
    return {index: rule["model"] for index, rule in listed if isinstance(rule, dict) and "model" in rule}


def _recent(connection: Connection, folder: DataFolder) -> Iterator[tuple[Record, str, list[Dataset]]]:
    """Each kernel of each series, with the headers of its first, middle and last image."""
    usable = (images.c.state.in_(CONVERTIBLE), images.c.kept)
    has_images = select(images.c.id).where(images.c.series_id == series.c.id, *usable).exists()
    query = select(series, subjects.c.patient_id, subjects.c.accession).join(subjects)
    query = query.where(series.c.touched.is_not(None), has_images).order_by(series.c.id.desc())
    for row in connection.execute(query.limit(RECENT)).all():
        names: dict[str, list[str]] = {}
        files = select(images.c.kernel, images.c.name).where(images.c.series_id == row.id, *usable)
        for kernel, name in connection.execute(files.order_by(images.c.id)):
            names.setdefault(kernel, []).append(name)
        for kernel, some in names.items():
            sample = dict.fromkeys((some[0], some[len(some) // 2], some[-1]))
            try:
                headers = [read_dataset(folder.images / name, pixels=False) for name in sample]
            except FileNotFoundError:  # retention took it just now
                continue
            yield row, kernel, headers


def _fate(settings: Settings, headers: list[Dataset], sender: str) -> Fate:
    """As in the node, a rule that takes one image takes the series. How old it is by now does not count."""
    decisions = [decide(settings, header, sender, any_age=True) for header in headers]
    decision = next((one for one in decisions if one.conversions), decisions[0])
    conversions = [outcome.conversion for outcome in decision.outcomes if outcome.conversion]
    if not conversions:
        return Fate(decision.rule, [], [], "", decision.reason, list(_checks(decision)))
    rule = next(rule for rule in settings.rules if rule.name == decision.rule)
    terms = {
        f"from {decision.kernel}": decision.stands_in,
        "held as estimated": any(one.grade == "estimated" for one in conversions)
        and not rule.allow_estimated,
    }
    return Fate(
        rule=rule.name,
        targets=[f"{one.target_kernel or f'beta {one.beta:g}'} ({one.grade})" for one in conversions],
        send_to=list(rule.send_to),
        terms=" · ".join([*(term for term, holds in terms.items() if holds), *rule_terms(rule)]),
        reason=None,
        checks=list(_checks(decision)),
    )


def rule_terms(rule: Rule) -> list[str]:
    """What a rule says beside its conditions, targets and destinations."""
    terms = {
        f"model {rule.model.hash[:12]}": True,
        f"priority {rule.priority}": rule.priority,
        f"during {rule.hours}": rule.hours,
        f"studies up to {(rule.max_age or 0) / 3600:g} h old": rule.max_age,
        f"stand-in {rule.stand_in}": rule.stand_in,
        "allows estimated": rule.allow_estimated,
        "even if the scanner sends it": not rule.skip_existing,
    }
    return [term for term, holds in terms.items() if holds]


def _checks(decision: Decision) -> Iterator[str]:
    for trial in decision.trials:
        misses = [str(check) for check in trial.checks if not check.holds]
        why = " and ".join(misses) or f"its `unless` holds: {' and '.join(map(str, trial.exception))}"
        yield f"{trial.rule} matches" if trial.matched else f"{trial.rule} does not match: {why}"


def _effect(fate: Fate) -> object:
    return (fate.rule, sorted(fate.targets), sorted(fate.send_to), fate.terms) if fate.targets else None
