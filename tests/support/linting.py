"""Small workflows, and a repository to lint them in."""

from textwrap import dedent, indent

from cclmatrix.lint.engine import Linter

CI = ".github/workflows/ci.yml"
SETTINGS = ".github/cclmatrix-lint.yaml"
V2 = "pytorch/test-infra/.github/workflows/linux_job_v2.yml@main"
V3 = "pytorch/test-infra/.github/workflows/linux_job_v3.yml@main"
ROLE = "arn:aws:iam::123456789012:role/ci"
AWS_ACTION = "aws-actions/configure-aws-credentials@v6"
AWS = f"{{uses: {AWS_ACTION}, with: {{role-to-assume: '{ROLE}'}}}}"
TOKEN = "permissions: {contents: read, id-token: write}"
READ = "permissions: {contents: read}"


def workflow(*job_lines, on="push", top=""):
    """A workflow whose one job, `test`, has these lines."""
    job = "\n".join(dedent(line).strip("\n") for line in job_lines if line)
    return f"on: {on}\n{top}\njobs:\n  test:\n{indent(job, '    ')}\n"


def steps(*flow_steps):
    return "steps:\n" + "\n".join(f"  - {step}" for step in flow_steps)


def composite(*flow_steps, inputs="{}"):
    return f"inputs: {inputs}\nruns:\n  using: composite\n{indent(steps(*flow_steps), '  ')}\n"


def write(root, files):
    (root / ".github").mkdir(exist_ok=True)
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else dedent(text).encode())


def lint(root, text, others=None):
    write(root, {CI: text, **(others or {})})
    return Linter(root).lint_files([root / CI])


def rules(findings):
    return [finding.rule for finding in findings]


def errors(findings):
    return [finding for finding in findings if finding.severity == "error"]
