"""The project file's JSON Schema, for editors. `python -m dataraft_core.config.jsonschema` prints it."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from dataraft_core.config.schema import PROJECT
from dataraft_core.definition.frozen import one_or_many


class _AsWritten(GenerateJsonSchema):
    """Describes what may be written, which is more than the types of the finished fields."""

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        inner = super().function_before_schema(schema)
        if schema["function"]["function"] is one_or_many:
            return {"anyOf": [inner["items"], inner]}
        # What is converted to an integer, such as a weekday, may be given by name.
        if inner.get("type") == "integer":
            return {"type": ["integer", "string"]}
        return inner

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        """An editor takes `1.10` for a number, but here it is text."""
        return {**super().str_schema(schema), "type": ["string", "number"]}

    def tagged_union_schema(self, schema: Any) -> JsonSchemaValue:
        return {"anyOf": super().tagged_union_schema(schema)["oneOf"]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    return {"$schema": _AsWritten.schema_dialect, **PROJECT.json_schema(schema_generator=_AsWritten)}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
