import pytest
from support.linting import AWS, AWS_ACTION, SETTINGS, V2, V3, composite, steps, write

from cclmatrix.errors import BadFile
from cclmatrix.permissions.access import Deriver
from cclmatrix.yamlfile import parse_yaml

READ = {"contents": "read"}
TOKEN = {"id-token": "write"}
ON_PUSH = f"{{if: github.event_name == 'push', uses: {AWS_ACTION}, with: {{role-to-assume: r}}}}"


def access(root, job):
    return Deriver(root).access(parse_yaml(job, "job"))


@pytest.mark.parametrize(
    ("job", "permissions", "guarded"),
    [
        (f"{{uses: {V2}, with: {{gpu-arch-type: cuda}}}}", READ, False),
        (f"{{uses: {V2}, with: {{gpu-arch-type: rocm}}}}", READ | TOKEN, True),
        (f"{{uses: {V3}}}", READ | TOKEN, False),
        (steps("run: make"), {}, False),
        (steps("uses: actions/checkout@v7", AWS), READ | TOKEN, True),
        (steps(ON_PUSH), TOKEN, False),
        (steps("{uses: codecov/codecov-action@v5, with: {use_oidc: true}}"), TOKEN, False),
        (steps("uses: ./setup"), TOKEN, True),
    ],
)
def test_least_privilege(tmp_path, job, permissions, guarded):
    write(tmp_path, {"setup/action.yml": composite(AWS)})
    found = access(tmp_path, job)
    assert (found.permissions, found.obtains_token) == (permissions, guarded)
    assert found.reasons.keys() == permissions.keys()


def test_a_project_extends_and_overrides_the_table(tmp_path):
    settings = """
        needs:
          Acme/Login: {permissions: {id_token: Write}, when: inputs.mode == 'oidc'}
          actions/checkout:
    """
    write(tmp_path, {SETTINGS: settings})
    job = steps("uses: actions/checkout@v7", "{uses: acme/login@v1, with: {mode: MODE}}")
    assert access(tmp_path, job.replace("MODE", "oidc")).permissions == TOKEN
    assert access(tmp_path, job.replace("MODE", "key")).permissions == {}


def test_every_fault_in_the_settings_comes_at_once(tmp_path):
    settings = """\
        ignor: [x]
        private: maybe
        default-token: all
        needs:
          a/b: {permissions: {id-tokn: write}}
          a/c: {permissions: {id-token: read}}
          a/d: {permissions: {contents: read}, when: input.x}
          a/e: {permissions: {contents: read}, when: inputs.x ==}
          a/f: write
    """
    write(tmp_path, {SETTINGS: settings})
    with pytest.raises(BadFile) as error:
        Deriver(tmp_path)
    assert [problem.place.line for problem in error.value.problems] == [1, 2, 3, 5, 6, 7, 8, 9]
    for word in ("ignore", "id-token", "inputs"):
        assert f"Did you mean '{word}'?" in str(error.value)
