"""Checks a document against a settings model, and words each mistake: file, line, found, expected."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar, get_args

from pydantic import BaseModel, Field, Tag, ValidationError, model_validator
from pydantic_core import ErrorDetails

from dicomnode.settings.base import Mistake, RelativePath, Section, one_of
from dicomnode.settings.document import BLANK, Document, Place, SettingsError
from dicomnode.settings.node import NodeSection

Model = TypeVar("Model", bound=BaseModel)
Keys = tuple[str, ...]

_MOST_MISTAKES = 10
_EXPECTED = {
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "dict_type": "names with their settings, as `name: ...` indented below it",
    "finite_number": "a finite number",
    "float_parsing": "a number with a decimal point, such as 0.5",
    "float_type": "a number",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "model_type": "settings, as `key: value` indented below it or inside { }",
    "path_type": "a path",
    "string_too_short": "some text",
    "string_type": "one piece of text",
    "too_short": "at least one value",
}


class TopLevel(Section):
    @model_validator(mode="before")
    @classmethod
    def _without_empty_sections(cls, data: object) -> object:
        """A heading with all its lines commented out is the same as none."""
        if not isinstance(data, dict):
            return data
        empty = [key for key in cls.model_fields if data.get(key) in (None, BLANK)]
        return {key: value for key, value in data.items() if key not in empty}


def validate(model: type[Model], document: Document, /, **context: object) -> Model:
    try:
        context["folder"] = document.file.absolute().parent
        return model.model_validate(document.data, context=context)
    except ValidationError as error:
        errors = error.errors()
    # A misspelt key also leaves the right one missing, and a list of wrong items also counts as empty.
    misspelt = {error["loc"][:-1] for error in errors if error["type"] == "extra_forbidden"}
    parents = {error["loc"][:depth] for error in errors for depth in range(len(error["loc"]))}
    mistakes = sorted(
        _describe(error, model, document)
        for error in errors
        if not (error["type"] == "missing" and error["loc"][:-1] in misspelt) and error["loc"] not in parents
    )
    raise SettingsError("\n".join(str(document.error(*mistake)) for mistake in mistakes[:_MOST_MISTAKES]))


def setting_keys(model: type[BaseModel]) -> Iterator[Keys]:
    """Every key of a model and of the sections in it, such as ``("node", "port")``."""
    for name, field in model.model_fields.items():
        key = field.alias or name
        yield (key,)
        for section in _sections(field.annotation):
            yield from ((key, *keys) for keys in setting_keys(section))


class _DataFolder(Section, extra="ignore"):
    data_dir: RelativePath = NodeSection.model_fields["data_dir"].default


class _OnlyDataFolder(TopLevel, extra="ignore"):
    node: _DataFolder = Field(default={}, validate_default=True)


def data_dir_of(file: Path) -> Path:
    """Read ``node.data_dir`` alone: quickly, and even while another setting is wrong."""
    return validate(_OnlyDataFolder, Document(file)).node.data_dir


def _sections(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections(argument)


def _describe(error: ErrorDetails, model: type[BaseModel], document: Document) -> tuple[int, str]:
    cause = error.get("ctx", {}).get("error")
    steps = (*error["loc"], *(cause.steps if isinstance(cause, Mistake) else ()))
    place = document.locate(steps)
    if error["type"] == "extra_forbidden":
        return place.line, _unknown_key(place, model, _kind_keys(model, error["loc"][-2:-1]))
    found = f'"{place.keys[-1]}"' if "[key]" in steps else place.found
    if error["type"] == "missing":
        complaint = f'found {found}; expected "{steps[-1]}" as well'
    elif cause is not None:
        complaint = str(cause) if str(cause).startswith("found ") else f"found {found}; {cause}"
    elif error["type"] in _EXPECTED:
        complaint = f"found {found}; expected {_EXPECTED[error['type']]}"
    else:
        expected = re.sub(r"^\w+ should (be|have) ", "expected ", error["msg"])
        complaint = f"found {found}; {re.sub('^expected (?=greater|less)', 'expected a number ', expected)}"
    return place.line, _under(place.keys, complaint)


def _kind_keys(model: type[BaseModel], step: tuple[str | int, ...]) -> list[str]:
    """The keys of the one kind of section that a step of an error's location names, if it names one."""
    return [key for kind in _tagged(model, step) for key in kind.model_fields]


def _tagged(annotation: object, step: tuple[str | int, ...]) -> Iterator[type[BaseModel]]:
    arguments = get_args(annotation)
    if any(isinstance(one, Tag) and (one.tag,) == step for one in arguments):
        yield arguments[0]
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        arguments = tuple(field.annotation for field in annotation.model_fields.values())
    for argument in arguments:
        yield from _tagged(argument, step)


def _unknown_key(place: Place, model: type[BaseModel], kind_keys: list[str]) -> str:
    *parents, key = place.keys
    known = list(setting_keys(model))
    section: Keys = ()
    for parent in parents:  # a name that the user chose, such as a destination's, is no key of the model
        section = (*section, parent) if (*section, parent) in known else section
    homes = [keys[:-1] for keys in known if keys[-1] == key]
    neighbours = [home for home in homes if home[:-1] == section or home == section[:-1]]
    if re.match(r"\w+:\S", key):
        expected = "expected a space after the colon"
    elif place.in_braces_alone:
        expected = "expected `key: value` after each comma, [ ] around several values, and a decimal point"
    elif neighbours and not (kind_keys and section in homes):
        where = " or ".join(f"under {home[-1]}" if home else "at the left margin" for home in neighbours)
        expected = f"expected it {where}. Check the indentation"
    else:
        expected = one_of(
            key, kind_keys or (keys[-1] for keys in known if keys[:-1] == section), "one of these"
        )
    return _under(tuple(parents), f'found the unknown key "{key}"; {expected}')


def _under(keys: Keys, complaint: str) -> str:
    return f"{'.'.join(keys)}: {complaint}" if keys else complaint
