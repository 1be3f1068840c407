"""The loopback GitHub says only what GitHub's OpenAPI description allows."""

import json
import re

import pytest
import requests
from support.github import API, TOKEN, signed_in_github  # noqa: F401
from support.github_runs import HEAD, FakeActions
from support.projects import REPOSITORY

pytestmark = pytest.mark.e2e

JSON_TYPES = {str: "string", int: "integer", bool: "boolean", list: "array", dict: "object"}


@pytest.fixture(scope="module")
def description():
    return json.loads((REPOSITORY / ".programs/api.github.com.json").read_text())


def resolved(node, description):
    if "$ref" not in node:
        return node
    *_, section, name = node["$ref"].split("/")
    return resolved(description["components"][section][name], description)


def follows(value, schema, description):
    """Each field is a described one, of its type. Those that we never read may be left out."""
    schema = resolved(schema, description)
    if choices := schema.get("oneOf") or schema.get("anyOf"):
        return any(follows(value, choice, description) for choice in choices)
    if value is None:
        return schema.get("nullable", False)
    if JSON_TYPES[type(value)] != schema["type"] or value not in schema.get("enum", [value]):
        return False
    if isinstance(value, dict):
        fields = schema["properties"]
        return all(k in fields and follows(v, fields[k], description) for k, v in value.items())
    return not isinstance(value, list) or all(
        follows(v, schema["items"], description) for v in value
    )


def responses_of(path, description):
    for template, methods in description["paths"].items():
        pattern = re.sub(r"\{\w+\}", "[^/]+", re.sub(r"\{(ref|path)\}$", ".+", template))
        if re.fullmatch(pattern, path) and "get" in methods:
            return methods["get"]["responses"]
    pytest.fail(f"GitHub has no {path}")


def test_every_route_and_reply_is_described(github, description):
    repository = github.add_repository("acme/ci")
    repository.add_file("main", "a.yml", "on: push")
    repository.add_ref("tags/v1", HEAD, annotations=1)
    repository.add_release("v2.0.0", HEAD)
    actions = FakeActions(repository)
    actions.add_pull_request(7)
    actions.add_commit(HEAD, ["b" * 40])
    run = actions.add_run(fork="them/ci")
    run.add_job("failed", files={"lock.json": "{}"}, errors=["lost"])
    run.add_job("queued", conclusion=None, runner=None)
    run.expire(run.add_artifact("old", b""))

    statuses = set()
    for path in github.routes:
        reply = requests.get(
            github.url + path,
            params={"head_sha": HEAD},
            headers={"Authorization": f"Bearer {TOKEN}"},
            allow_redirects=False,
            timeout=60,
        )
        statuses.add(reply.status_code)
        described = responses_of(path.removeprefix(API), description)[str(reply.status_code)]
        if reply.content:
            schema = resolved(described, description)["content"]["application/json"]["schema"]
            assert follows(reply.json(), schema, description), path
            assert not follows({"no such field": 1}, schema, description)
    assert statuses == {200, 302, 410}
