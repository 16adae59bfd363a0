"""A JSON Schema of the configuration, for editors. It describes what may be typed, not what that becomes."""

import json

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from dicomnode.rules.conditions import KINDS, MAKERS
from dicomnode.settings.base import as_list
from dicomnode.settings.model import Settings
from engine.kernels.body_parts import BodyPart

_SUGGESTED = {
    ("Conditions", "body_part"): list(BodyPart),
    ("Conditions", "kernel"): KINDS,
    ("Conditions", "maker"): MAKERS,
    ("Rule", "convert_to"): [*KINDS, {"beta": 0.5}],
    ("NodeSection", "device"): ["auto", "cpu", "cuda"],
}


class _AsTyped(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """Defaults are held in seconds and bytes, which an editor would insert without their units."""
        return self.generate_inner(schema["schema"])

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        """An editor reads ``010`` as a number and ``NO`` as false; the node reads both as text."""
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def function_plain_schema(self, schema: core_schema.PlainValidatorFunctionSchema) -> JsonSchemaValue:
        return {}

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        """Such a function admits other spellings: one value for a list, a unit, `true` for a section."""
        inner = self.generate_inner(schema["schema"])
        if schema["schema"]["type"] in ("model", "model-fields"):
            return inner
        if schema["function"]["function"] is as_list:
            return {"anyOf": [inner, inner["items"]]}
        is_section = "$ref" in inner.get("anyOf", [inner])[0]
        other = (
            "boolean" if is_section else ["string", "object"] if inner.get("type") == "array" else "string"
        )
        return {"anyOf": [inner, {"type": other}]}


def schema_text() -> str:
    schema = Settings.model_json_schema(schema_generator=_AsTyped)
    for (section, key), values in _SUGGESTED.items():
        schema["$defs"][section]["properties"][key]["examples"] = values
    sections = {key: {"anyOf": [value, {"type": "null"}]} for key, value in schema["properties"].items()}
    whole = schema | {"title": "dicomnode configuration", "properties": sections}
    return json.dumps({"$schema": _AsTyped.schema_dialect, **whole}, indent=1) + "\n"
