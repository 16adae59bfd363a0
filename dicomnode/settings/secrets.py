"""Passwords and tokens: from the environment, from a file, or typed into the configuration."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, GetJsonSchemaHandler, SecretStr, model_validator
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

from dicomnode.settings.base import Section, beside_the_file
from engine.errors import DicomnodeError


class MissingSecret(DicomnodeError):
    """A secret is not where the configuration says. The message never holds a secret."""


class Secret(Section):
    """Written as ``{env: NAME}``, ``{file: PATH}`` or the text itself.

    It is read each time it is used: a renewed token needs no restart, and a command that does not use it
    runs without the service's environment.
    """

    env: str | None = None
    file: Annotated[Path, AfterValidator(beside_the_file)] | None = None
    text: SecretStr | None = None

    @model_validator(mode="before")
    @classmethod
    def _one_source(cls, value: object) -> object:
        """A message that starts with "found" keeps the loader from quoting the value."""
        if isinstance(value, str):
            if value.startswith("${"):
                raise ValueError("found ${...}; expected {env: NAME} to read an environment variable")
            value = {"text": value}
        if isinstance(value, dict) and len(value) == 1:
            [(key, source)] = value.items()
            if key in cls.model_fields and isinstance(source, str | Path) and str(source).strip():
                return value
        raise ValueError("found no usable secret; expected {env: NAME}, {file: PATH} or the text in quotes")

    @classmethod
    def __get_pydantic_json_schema__(
        cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        return {"anyOf": [{"type": "string"}, handler(core_schema)]}

    def reveal(self) -> str:
        """The secret, without the line ending that a file has. Raises ``MissingSecret``."""
        if self.text is not None:
            secret = self.text.get_secret_value()
        elif self.file is None:
            secret = os.environ.get(str(self.env), "")
        else:
            try:
                secret = self.file.read_text(encoding="utf-8-sig")
            except OSError as error:
                raise MissingSecret(f"cannot read {self} ({error.strerror})") from None
            except UnicodeError:
                raise MissingSecret(f"{self} is not UTF-8; expected one line of plain text") from None
        secret = secret.strip()
        if not secret:
            raise MissingSecret(f"{self} is empty or not set; expected it to hold the secret")
        if not secret.isprintable():
            raise MissingSecret(f"{self} has several lines or a control character; expected the secret alone")
        return secret

    def __str__(self) -> str:
        if self.env is not None:
            return f"the environment variable {self.env}"
        return "the secret in the configuration" if self.file is None else f"the file {self.file}"
