"""The whole configuration file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, PrivateAttr, ValidationInfo, model_validator

from dicomnode.records.folder import DataFolder
from dicomnode.rules.conditions import BodyPartName
from dicomnode.rules.rule import Rule
from dicomnode.settings import pacs
from dicomnode.settings.base import Mistake, OneOrMany, one_of
from dicomnode.settings.chosen_model import chosen_model
from dicomnode.settings.console import Console
from dicomnode.settings.document import Document
from dicomnode.settings.kernels import SiteKernels
from dicomnode.settings.network import Sender
from dicomnode.settings.node import NodeSection
from dicomnode.settings.pacs import AnyDestination, Fetch, Webhook
from dicomnode.settings.selfcheck import SelfCheck
from dicomnode.settings.validation import TopLevel, validate
from engine.errors import ModelFileError
from engine.kernels.catalogue import Catalogue, shipped_catalogue
from engine.kernels.repertoire import Repertoire
from engine.models.info import ModelInfo, read_model_info


def _site_word(word: str) -> str:
    if set(word) & set(",*?|") or not any(map(str.isalnum, word)):
        raise ValueError("expected a word or phrase with no wildcards; put several in [ ]")
    return word


def _with_its_model(node: NodeSection, info: ValidationInfo) -> NodeSection:
    """The rules are read later, and take the node's model from the context."""
    if info.context is not None and "model" not in info.context:
        try:
            info.context["model"] = chosen_model(DataFolder(node.data_dir))
        except ModelFileError as error:
            raise Mistake(f"found that {error}", "data_dir") from None
    return node


class Settings(TopLevel):
    node: Annotated[NodeSection, AfterValidator(_with_its_model), Field(default={}, validate_default=True)]
    senders: OneOrMany[Sender] = ()
    destinations: dict[str, AnyDestination] = Field(default_factory=dict)
    body_part_words: dict[BodyPartName, OneOrMany[Annotated[str, AfterValidator(_site_word)]]] = Field(
        default_factory=dict
    )
    kernels: SiteKernels = Field(default_factory=dict)
    console: Console | None = None
    fetch: Fetch = Fetch()
    webhook: Webhook | None = None
    self_check: SelfCheck = SelfCheck()
    rules: OneOrMany[Rule] = ()
    _model: ModelInfo = PrivateAttr()

    @property
    def model(self) -> ModelInfo:
        """The node's own model, which a rule uses unless it names another."""
        return self._model

    @property
    def catalogue(self) -> Catalogue:
        """The kernels that have curves, with the site's."""
        return shipped_catalogue().extended(self.kernels)

    @model_validator(mode="after")
    def _take_model(self, info: ValidationInfo) -> Self:
        self._model = (info.context or {}).get("model") or read_model_info()
        return self

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        pacs.check_sources(self.fetch, self.destinations)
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
        notes = pacs.notes(self.destinations, self.webhook) + (self.console.notes() if self.console else [])
        if not self.senders:
            notes.append("there are no `senders`, so nobody can send images")
        if not self.rules:
            notes.append("there are no `rules`, so nothing is converted")
        for name, given in self.kernels.items():
            known = [Repertoire(self.model, self.catalogue), *(rule.repertoire for rule in self.rules)]
            if given.same_as and not any(each.knows(each.named(name)) for each in known):
                notes.append(f"kernel {name} is the same as {given.same_as}, which no model here knows")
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


def load_settings(path: Path | str, model: ModelInfo | None = None) -> Settings:
    """Read and check a configuration file. Raises ``SettingsError``, with a line for each mistake.

    ``model`` stands in for the node's own, to see whether the rules would work with it.
    """
    return validate(Settings, Document(Path(path)), **({} if model is None else {"model": model}))
