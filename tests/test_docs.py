"""The manual stays true: its matrices load, its links lead somewhere, and it names every key."""

import re

import pytest
from support.projects import REPOSITORY, plan_of

from cclmatrix import cli
from cclmatrix.matrix import project_model, workflow_model
from cclmatrix.matrix.section import Section
from cclmatrix.workflows.render import render

PAGES = [REPOSITORY / "README.md", REPOSITORY / "examples/README.md", *REPOSITORY.glob("docs/*.md")]
each_page = pytest.mark.parametrize(
    "page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY))
)


def yaml_blocks(page):
    return re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def matrices(page):
    matches = (re.match(r"# matrix/(\S+)\.yaml", block) for block in yaml_blocks(page))
    return [(match[1], match.string) for match in matches if match]


@each_page
def test_every_matrix_loads_and_renders(page, tmp_path):
    unnamed = [block for block in yaml_blocks(page) if not block.startswith("# matrix/")]
    assert not [block for block in unnamed if re.search(r"^(targets|stages|runners):", block, re.M)]
    found = matrices(page)
    project = dict([*matrices(REPOSITORY / "docs/matrix.md"), *found])["project"]
    workflows = [(stem, text) for stem, text in found if stem != "project"]
    assert workflows or not found, "a project.yaml is checked only beside a workflow"
    for number, (stem, text) in enumerate(workflows):
        plan = plan_of(tmp_path / str(number), project, **{stem: text})
        assert plan.warnings == render(plan).warnings == ()


@each_page
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_reference_names_every_key():
    members = [*vars(project_model).values(), *vars(workflow_model).values()]
    sections = [m for m in members if isinstance(m, type) and issubclass(m, Section)]
    keys = {field.alias for section in sections for field in section.model_fields.values()}
    events = set(workflow_model.OnSpec.model_fields)
    words = set(re.findall(r"[\w-]+", (REPOSITORY / "docs/matrix.md").read_text()))
    assert keys - events - words == set()


@pytest.mark.parametrize("name", cli.main.list_commands(None))
def test_the_manual_names_every_flag(name):
    manual = "\n".join(page.read_text() for page in PAGES)
    spellings = [option.opts for option in cli.command_named(name).params if "-" in option.opts[0]]
    words = set(re.findall(r"[\w-]+", manual))
    assert f"cclmatrix {name}" in manual
    assert [flags for flags in spellings if not words & set(flags)] == []
