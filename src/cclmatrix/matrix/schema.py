"""The JSON Schema of the matrix, derived from its model."""

from __future__ import annotations

import json

from pydantic.json_schema import GenerateJsonSchema

from cclmatrix.matrix.project_model import ProjectSpec
from cclmatrix.matrix.section import Section
from cclmatrix.matrix.workflow_model import WorkflowSpec

MODELS: dict[str, type[Section]] = {"project": ProjectSpec, "workflow": WorkflowSpec}


class _WithoutFieldTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def schema_text(kind: str) -> str:
    schema = MODELS[kind].model_json_schema(schema_generator=_WithoutFieldTitles)
    schema |= {"title": f"cclmatrix {kind}"}
    return json.dumps({"$schema": GenerateJsonSchema.schema_dialect, **schema}, indent=1) + "\n"
