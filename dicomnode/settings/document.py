"""A YAML file read as text, lists and mappings, with the line of each.

Nothing is resolved to a number or a boolean here: YAML would read ``22:00`` as 1320, ``NO`` as false and
``010`` as 8. The settings model knows what each key holds, and reads the text itself.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import yaml
from yaml.reader import Reader, ReaderError

from dicomnode.text import printable
from engine.errors import DicomnodeError

BLANK = object()  # a key with nothing after it. No field takes it, so an empty `tls:` cannot mean no TLS.

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # libyaml also takes a tab before a comment
_STANDARD_TAG = "tag:yaml.org,2002:"
_CURLY_QUOTES = tuple("\u201c\u201d\u201e\u2018\u2019\u00ab")
_SECRET_KEY = r"(?:password|token|secret|url)\w*"
_SYNTAX_CAUSES = (  # what a line that YAML cannot read looks like, and the likely cause
    (r"^```", "a Markdown fence was pasted with the settings; expected the lines inside it only"),
    (r"^ *\t", "the line is indented with a tab; expected spaces"),
    (r"^\s*[\u2013\u2014\u2022]", "a word processor changed the dash; expected a plain - before a list item"),
    (r"^[\s-]*\w+:[^\s]", "expected a space after the colon"),
    (r"^[\s-]*\w+\s*=", "expected `key: value`, with a colon in place of ="),
    (r"^\s*(;|//)", "expected # at the start of a comment"),
    (r'"[^"]*\\', "a backslash is special between double quotes; expected 'single quotes'"),
    (r"[:\[,-]\s*[*?@%`<>]", "expected a value that starts with * ? @ % < or > to be in quotes"),
    (r"^(---|\.\.\.)", "expected one document, with --- at most at the top"),
)


class SettingsError(DicomnodeError):
    """A configuration file that cannot be used. Each line of the message starts with ``file:line:``."""


@dataclass(frozen=True)
class Place:
    """Where a value stands in the file."""

    line: int
    keys: tuple[str, ...]
    node: yaml.Node
    in_braces_alone: bool = False  # a key with no value inside { }, as a stray comma makes

    @property
    def found(self) -> str:
        if isinstance(self.node, yaml.ScalarNode):
            return f'"{_shown(self.keys, self.node)}"' if self.node.value else "no value"
        if isinstance(self.node, yaml.SequenceNode):
            return "a list" if self.node.value else "an empty list"
        entries = (
            f"{key.value}: {_shown((*self.keys, key.value), value)}".removesuffix(": ")
            for key, value in self.node.value
        )
        return f"{{{', '.join(entries)}}}"


class Document:
    def __init__(self, file: Path) -> None:
        self.file = file
        try:
            content = file.read_bytes()
        except OSError as error:
            raise SettingsError(
                f"{file}: cannot read the configuration ({error.strerror}); "
                "expected a file like the one `dicomnode init DIR` writes"
            ) from None
        text = self._decode(content)
        self._lines = text.splitlines()
        self._root = self._compose(text)
        self.data = self._plain(self._root, ())

    def error(self, line: int, message: str) -> SettingsError:
        return SettingsError(printable(f"{self.file}:{line}: {message}"))

    def locate(self, steps: Iterable[str | int]) -> Place:
        """Follow keys and indices. A step that the file lacks, as into a list of one, is passed over."""
        place = Place(_line(self._root), (), self._root)
        for step in steps:
            node = place.node
            if isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
                place = Place(_line(node.value[step]), place.keys, node.value[step])
            elif isinstance(node, yaml.MappingNode) and (entry := self._entries(node).get(str(step))):
                alone = bool(node.flow_style) and entry[1].value == ""
                place = Place(_line(entry[0]), (*place.keys, str(step)), entry[1], alone)
        return place

    def _decode(self, content: bytes) -> str:
        try:
            text: str = Reader(content).prefix(len(content))
        except ReaderError as error:
            raise self.error(
                content.count(b"\n", 0, error.position) + 1,
                f"found the byte or character {error.character:#04x}; expected plain text saved as UTF-8",
            ) from None
        text = text.rstrip("\0").replace("\u00a0", " ")  # pasting from a web page brings no-break spaces
        return re.sub(r"(?m)^[ \t]+(?=#|\r?$)", "", text)  # YAML minds a tab even on a line with no setting

    def _compose(self, text: str) -> yaml.Node:
        try:
            root: yaml.Node | None = yaml.compose(text, _LOADER)
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error, text.splitlines()) from None
        if root is None:
            raise self.error(1, "found no settings; expected a file like the one `dicomnode init` writes")
        return root

    def _syntax_error(self, error: yaml.MarkedYAMLError, lines: list[str]) -> SettingsError:
        noticed = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
        began = min(error.context_mark.line if error.context_mark else noticed, noticed)
        context = error.context or ""
        if "flow" in context or "quoted" in context or "simple key" in context:
            suspects = [began, noticed]  # an unfinished line is noticed only further down
        else:
            suspects = [noticed, max(noticed - 1, 0)]
        for index in suspects:
            for pattern, cause in _SYNTAX_CAUSES:
                if re.search(pattern, lines[index].split(" #")[0]):
                    return self.error(index + 1, f"found `{_quoted(lines[index])}`: {cause}")
        if "flow" in context or "quoted" in context:
            cause = "expected a comma between items, and each [ { and quote closed"
        else:
            cause = "expected `key: value`, indented in line with its neighbours"
        line = suspects[0]
        return self.error(line + 1, f"found `{_quoted(lines[line])}`: {cause} (YAML: {error.problem})")

    def _entries(self, mapping: yaml.MappingNode) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """The key and value nodes by name, with those that ``<<`` merges in."""
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in mapping.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.error(_line(key), "found brackets inside brackets; expected the name of a key")
            if key.value in own:
                first = _line(own[key.value][0])
                raise self.error(
                    _line(key),
                    f'found "{key.value}" again, after line {first}; expected each key once. '
                    "Join the two, or start a new list item with a dash",
                )
            sources = value.value if isinstance(value, yaml.SequenceNode) else [value]
            if key.value == "<<" and all(_can_merge(source, key) for source in sources):
                for source in sources:
                    merged = self._entries(source) | merged
            else:
                own[key.value] = (key, value)
        return merged | own

    def _curly(self, node: yaml.Node) -> str:
        line = self._lines[node.start_mark.line]
        return str(node.value) if node.value in _quoted(line) else "a secret"

    def _plain(self, node: yaml.Node, parents: tuple[yaml.Node, ...]) -> object:
        if node in parents:
            raise self.error(_line(node), "found a value that contains itself; expected its alias elsewhere")
        if not node.tag.startswith(_STANDARD_TAG):
            raise self.error(
                _line(node), f"found the YAML tag {node.tag}; expected quotes around a leading !"
            )
        parents = (*parents, node)
        if isinstance(node, yaml.MappingNode):
            return {name: self._plain(value, parents) for name, (_, value) in self._entries(node).items()}
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, parents) for item in node.value]
        if node.value.startswith(_CURLY_QUOTES):
            raise self.error(
                _line(node), f'found {self._curly(node)} in curly quotes; expected "straight" ones'
            )
        if node.tag == f"{_STANDARD_TAG}null":
            return None if node.value else BLANK
        return node.value


def _shown(keys: tuple[str, ...], node: yaml.Node) -> str:
    """A value for a message, which goes to the log and to `status`."""
    secret = node.value and any(re.fullmatch(_SECRET_KEY, key, re.I) for key in keys[-2:])
    return str(node.value) if isinstance(node, yaml.ScalarNode) and not secret else "..."


def _quoted(line: str) -> str:
    """A line for a message, up to where a secret may begin."""
    return re.sub(rf"(?i)(\b{_SECRET_KEY}\s*[:=]).+", r"\1 ...", line.strip())


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _can_merge(source: yaml.Node, key: yaml.Node) -> bool:
    """Whether ``<<`` can merge the source: a mapping, and not one that encloses the merge itself."""
    encloses = source.start_mark.index <= key.start_mark.index < source.end_mark.index
    return isinstance(source, yaml.MappingNode) and not encloses
