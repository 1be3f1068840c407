import json

import jsonschema
import pytest
import yaml
from support.projects import COMMITTED_PROJECTS, REPOSITORY

from cclmatrix.matrix.schema import MODELS, schema_text

MATRIX_FILES = [path for root in COMMITTED_PROJECTS for path in root.glob("matrix/*.yaml")]


def published(kind):
    return json.loads((REPOSITORY / f"matrix/schema/{kind}.json").read_text())


def keys_of(schema):
    sections = {"": schema, **schema["$defs"]}
    return {name: list(section.get("properties", ())) for name, section in sections.items()}


@pytest.mark.parametrize("kind", MODELS)
def test_the_published_schema_has_the_models_keys(kind):
    # Not the whole text, which moves with pydantic's version.
    assert keys_of(published(kind)) == keys_of(json.loads(schema_text(kind)))


@pytest.mark.parametrize("path", MATRIX_FILES, ids=lambda path: f"{path.parts[-3]}/{path.name}")
def test_an_editor_accepts_every_matrix_here(path):
    document = {
        "on" if key is True else key: v for key, v in yaml.safe_load(path.read_text()).items()
    }
    kind = "project" if path.stem == "project" else "workflow"
    assert list(jsonschema.Draft202012Validator(published(kind)).iter_errors(document)) == []


@pytest.mark.parametrize("wrong", [{"backend": "rcl"}, {"stage": {}}, {"targets": {"pyton": 3}}])
def test_an_editor_marks_a_wrong_word(wrong):
    document = {"backend": "gloo", "on": "push", "targets": {"runner": "cpu"}}
    validator = jsonschema.Draft202012Validator(published("workflow"))
    assert validator.is_valid(document)
    assert not validator.is_valid({**document, **wrong})
