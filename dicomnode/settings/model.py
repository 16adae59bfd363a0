"""The whole configuration file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from dicomnode.rules.conditions import BodyPartName
from dicomnode.rules.rule import Rule
from dicomnode.settings.base import Host, Mistake, OneOrMany, Port, Section, one_of
from dicomnode.settings.document import Document
from dicomnode.settings.network import Destination, Sender
from dicomnode.settings.node import NodeSection
from dicomnode.settings.validation import TopLevel, validate


def _site_word(word: str) -> str:
    if set(word) & set(",*?|") or not any(map(str.isalnum, word)):
        raise ValueError("expected a word or phrase with no wildcards; put several in [ ]")
    return word


class Console(Section):
    """Where a web console would listen. There is none yet, so this is checked and has no effect."""

    host: Host = "127.0.0.1"
    port: Port = 8080


class Settings(TopLevel):
    node: Annotated[NodeSection, Field(default={}, validate_default=True)]
    senders: OneOrMany[Sender] = ()
    destinations: dict[str, Destination] = Field(default_factory=dict)
    body_part_words: dict[BodyPartName, OneOrMany[Annotated[str, AfterValidator(_site_word)]]] = Field(
        default_factory=dict
    )
    console: Console | None = None
    rules: OneOrMany[Rule] = ()

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        self._check_destinations(self.node.forward_to, "node", "forward_to")
        for index, rule in enumerate(self.rules):
            self._check_destinations(rule.send_to, "rules", index, "send_to")
            if any(earlier.name == rule.name for earlier in self.rules[:index]):
                expected = "expected a name that no earlier rule has, since the audit knows rules by name"
                raise Mistake(expected, "rules", index, "name")
        return self

    def _check_destinations(self, names: tuple[str, ...], *steps: str | int) -> None:
        for index, name in enumerate(names):
            if name not in self.destinations:
                expected = one_of(name, self.destinations, "a name from under destinations")
                raise Mistake(expected + ("; put several in [ ]" if "," in name else ""), *steps, index)

    def notes(self) -> list[str]:
        """What is allowed, but may not be what the author of the file expects."""
        notes = []
        if self.console is not None:
            notes.append("`console` has no effect: this release has no web console, and opens no HTTP port")
        if not self.senders:
            notes.append("there are no `senders`, so nobody can send images")
        if not self.rules:
            notes.append("there are no `rules`, so nothing is converted")
        for index, rule in enumerate(self.rules):
            notes += [f"rule {rule.name} {remark}" for remark in self._remarks(rule, self.rules[:index])]
        return notes

    def _remarks(self, rule: Rule, earlier_rules: tuple[Rule, ...]) -> Iterator[str]:
        for earlier in earlier_rules:
            if not earlier.unless and earlier.when.covers(rule.when):
                yield f"is never reached: {earlier.name} comes first and matches all that it would"
                break
        for title in rule.when.calling_ae:
            if all(sender.ae_title != title for sender in self.senders):
                yield f"asks for calling_ae {title}, which is not among the senders (letter case counts)"
        for conditions in (rule.when, *rule.unless):
            for pattern in conditions.lists_without_brackets():
                yield f"looks for {pattern} as one text, comma and all; put alternatives in [ ]"
        for name in rule.unconvertible_kernels():
            yield f"will skip kernel {name}, which its model does not know; give it a `from` or a `model`"


def load_settings(path: Path | str) -> Settings:
    """Read and check a configuration file. Raises ``SettingsError``, with a line for each mistake."""
    return validate(Settings, Document(Path(path)))
