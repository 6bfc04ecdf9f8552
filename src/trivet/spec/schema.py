"""The cluster file's JSON Schema, for editors."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from trivet.spec.sections.file import FORMAT, ClusterFile


class _AsWritten(GenerateJsonSchema):
    """Describes what is typed, not what it becomes: defaults such as a size in bytes would mislead an editor."""

    def default_schema(self, schema: Any) -> Any:
        return self.generate_inner(schema["schema"])

    def nullable_schema(self, schema: Any) -> Any:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    """The schema checks the shape of a file; only `load` checks that its parts fit together."""
    schema = ClusterFile.model_json_schema(schema_generator=_AsWritten)
    return {"$schema": _AsWritten.schema_dialect, **schema, "title": f"trivet cluster file, format {FORMAT}"}
