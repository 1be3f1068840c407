import pytest
import yaml
from support.rendering import jobs_of, text_of

READ = {"contents": "read"}
TOKEN = {"contents": "read", "id-token": "write"}
FORK_GUARD = "github.event.pull_request.head.repo.full_name == github.repository"


def matrix(target, backend="gloo", on="[pull_request, push]", rest=""):
    return f"backend: {backend}\non: {on}\ntargets: {target}\n{rest}"


@pytest.mark.parametrize(
    ("backend", "target", "permissions", "guarded"),
    [
        ("gloo", "{runner: cpu}", READ, False),
        ("gloo", "{runner: a10g}", READ, False),
        ("gloo", "{runner: h100}", TOKEN, False),
        ("gloo", "{runner: mi350, rocm: 7.2}", TOKEN, True),
        ("nccl", "{runner: dgx, cuda: 13.0}", READ, False),
        ("nccl", "{runner: a10g, cuda: 13.0}", READ, False),
        ("nccl", "{runner: h100, cuda: 13.0}", TOKEN, False),
        ("rccl", "{runner: box, rocm: 7.2}", READ, False),
        ("rccl", "{runner: mi350, rocm: 7.2}", TOKEN, True),
        ("rccl", "{runner: mi350, torch: preinstalled, container: rocm/pytorch}", TOKEN, True),
        ("rccl", "{runner: lab, rocm: 7.2}", TOKEN, True),
    ],
)
def test_each_job_gets_the_least_that_it_needs(tmp_path, backend, target, permissions, guarded):
    workflow = yaml.safe_load(text_of(tmp_path, matrix(target, backend)))
    job, gate = workflow["jobs"].values()
    assert workflow["permissions"] == gate["permissions"] == {}
    assert job["permissions"] == permissions
    assert (FORK_GUARD in job.get("if", "")) == guarded


def test_no_guard_where_no_pull_request_can_come(tmp_path):
    job, _ = jobs_of(tmp_path, matrix("{runner: mi350, rocm: 7.2}", "rccl", "push")).values()
    assert job["permissions"] == TOKEN
    assert "if" not in job


def test_a_raw_step_brings_its_own_permissions(tmp_path):
    step = "after: {uses: actions/attest@v4, with: {subject-path: dist/*}}"
    job, _ = jobs_of(tmp_path, matrix("{runner: cpu}", rest=step)).values()
    assert job["permissions"].items() >= {**TOKEN, "attestations": "write"}.items()
    assert FORK_GUARD in job["if"]


def test_a_step_added_by_an_overridden_template_does_too(tmp_path):
    (tmp_path / "matrix/templates").mkdir(parents=True)
    (tmp_path / "matrix/templates/plain.yml.j2").write_text(
        '<% extends "builtin/plain.yml.j2" %>\n'
        "<% block before %>\n"
        '      - uses: <%= pinned("google-github-actions/auth@v3") %>\n'
        "        with: {workload_identity_provider: pool}\n"
        "<% endblock %>\n"
    )
    job, _ = jobs_of(tmp_path, matrix("{runner: cpu}")).values()
    assert job["steps"][1]["uses"] == "google-github-actions/auth@v3"
    assert job["permissions"] == TOKEN


def test_secrets_reach_a_job_by_name_and_never_its_script(tmp_path):
    env = "env: {TOKEN: {secret: hf_token}, SKIP: {var: QUARANTINE}}"
    plain, callee, _ = jobs_of(tmp_path, matrix("{runner: [cpu, a10g]}", rest=env)).values()
    variables = '{"QUARANTINE": ${{ toJSON(vars.QUARANTINE) }}}'
    assert plain["steps"][1]["env"] == {
        "CCL_VARS": variables,
        "SECRET_HF_TOKEN": "${{ secrets.hf_token }}",
    }
    assert "${{" not in plain["steps"][1]["run"]
    assert (callee["secrets"], callee["with"]["secrets-env"]) == ("inherit", "HF_TOKEN")
    assert f"""<<'"END"'\n{variables}\n"END"\n""" in callee["with"]["script"]
