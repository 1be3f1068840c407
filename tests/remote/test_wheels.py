import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support.loopback import Answer, Loopback
from support.wheel_index import WheelIndex, days_ago

from cclmatrix.backends import AMD, GLOO, NVIDIA
from cclmatrix.errors import Place
from cclmatrix.matrix.plan import Job, Plan, Runner, Toolkit, Torch, Triggers, Workflow
from cclmatrix.remote.published import missing_online
from cclmatrix.remote.wheels import ruled_out
from cclmatrix.retry import RetryPolicy

PLACE = Place("matrix/gpu.yaml", 7, 5)


def plan_for(torch, python=None, *, cuda=None, rocm=None, indexes=("{pytorch}/{tag}",), **fields):
    """A build and a test on one target."""
    toolkit = (
        Toolkit(vendor=NVIDIA if cuda else AMD, version=cuda or rocm) if cuda or rocm else None
    )
    tag = toolkit.wheel_tag if toolkit else "cpu"
    urls = tuple(url.format(pytorch="https://download.pytorch.org/whl", tag=tag) for url in indexes)
    build = Job(
        id="build",
        workflow="gpu",
        stage="build",
        backend=GLOO,
        runner=Runner(name="any", labels=("any",)),
        torch=Torch(request=torch, indexes=urls),
        place=PLACE,
        python=python,
        toolkit=toolkit,
        **fields,
    )
    workflow = Workflow(
        name="gpu",
        title="GPU",
        source=PLACE.path,
        output=".github/workflows/gpu.yml",
        backend=GLOO,
        triggers=Triggers(events={}),
        jobs=(build, replace(build, id="test", stage="test")),
    )
    return Plan(root=Path(), tool=".", workflows=(workflow,), retry=RetryPolicy(delay=0))


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        (plan_for("2.13.0", "3.12", rocm="7.14"), "7.14, only for 7.1, 7.2. ROCm 7.14 has torch"),
        (plan_for("2.13", cuda="12.8"), "CUDA 12.8 has torch 2.7.0 to 2.11.0."),
        (plan_for("2.14.1", rocm="7.1"), "no published wheel for ROCm 7.1,"),
        (plan_for("2.15.0", "3.10.4"), "no published wheel for Python 3.10,"),
        (plan_for("nightly", rocm="7.2"), "an old torch for ever. It builds for ROCm 7.14, 10.0."),
        (plan_for("stable", cuda="12.8"), "stopped building for CUDA 12.8, so `stable` stays"),
        (plan_for("2.16.0", cuda="12.6"), "torch 2.16.0 has no wheel for it"),
        (plan_for("2.13.0", "3.13t"), "no published wheel for Python 3.13t,"),
    ],
)
def test_the_table_warns_once_for_a_target(plan, words):
    (problem,) = ruled_out(plan)
    assert problem.place == PLACE
    assert words in problem.message


@pytest.mark.parametrize(
    "plan",
    [
        plan_for("2.13.0", "3.12.4", rocm="7.2"),
        plan_for("2.14.0", "3.14t", rocm="7.14"),
        plan_for("2.15.0", "3.12", rocm="9.9"),
        plan_for("2.99.0", "3.10", cuda="11.8"),
        plan_for("2.5.1", "3.14"),
        plan_for("2.13.0.dev20260501", cuda="12.8"),
        plan_for("nightly", "3.10", cuda="14.0"),
        plan_for("preinstalled", cuda="10.2", indexes=()),
        plan_for("2.13.0", rocm="6.0", indexes=("https://wheels.example/rocm",)),
        plan_for("2.13.0", rocm="6.0", disabled="no runner"),
    ],
)
def test_the_table_is_quiet_about_what_exists_or_lies_beyond_it(plan):
    assert ruled_out(plan) == []


def test_the_table_loads_no_http_client():
    script = "import sys, cclmatrix.remote.wheels; sys.exit('requests' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.fixture
def server():
    published = {
        "rocm7.1": {"2.13.0": ["cp310", "cp312"]},
        "rocm7.2": {
            "2.12.1": ["cp312"],
            "2.13.0": ["cp310", "cp311", "cp313"],
            "2.14.0": ["cp312"],
        },
        "rocm7.14": {"2.14.0": ["cp312"]},
        "cpu": {f"2.17.0.dev{days_ago(1)}": ["cp314t"]},
    }
    with Loopback() as server:
        for tag, versions in published.items():
            page = "".join(
                f'<a href="torch-{version}%2B{tag}-{abi[:5]}-{abi}-manylinux_2_28_x86_64.whl">'
                for version, abis in versions.items()
                for abi in abis
            )
            page += f'<a href="torch-2.13.0%2B{tag}-cp312-cp312-win_amd64.whl">'
            server.routes[f"/{tag}/torch/"] = Answer(200, page.encode())
        server.indexes = (server.url + "/{tag}",)
        yield server


def test_online_names_the_nearest_combinations(server):
    (problem,) = missing_online(plan_for("2.13.0", "3.12", rocm="7.2", indexes=server.indexes))
    assert problem.message.splitlines() == [
        f"{server.url}/rocm7.2 has no torch 2.13.0 for ROCm 7.2 and Python 3.12. "
        "The nearest that exist:",
        "  torch 2.12.1 for ROCm 7.2 and Python 3.12",
        "  torch 2.14.0 for ROCm 7.2 and Python 3.12",
        "  torch 2.13.0 for ROCm 7.2 and Python 3.11",
        "  torch 2.13.0 for ROCm 7.2 and Python 3.13",
        "  torch 2.13.0 for ROCm 7.1 and Python 3.12",
    ]
    paths = [request.path for request in server.requests]
    assert len(paths) == len(set(paths))


def test_online_finds_the_folders_beside_one_that_does_not_exist(server):
    (problem,) = missing_online(plan_for("stable", "3.12", rocm="7.3", indexes=server.indexes))
    assert problem.message.splitlines()[1:] == [
        "  torch stable for ROCm 7.2 and Python 3.12",
        "  torch stable for ROCm 7.14 and Python 3.12",
    ]


@pytest.mark.parametrize(
    ("torch", "python", "exists"),
    [("nightly", "3.14t", True), ("nightly", None, True), ("nightly", "3.14", False),
     ("stable", "3.14t", False)],
)  # fmt: skip
def test_online_knows_channels_and_free_threading(server, torch, python, exists):
    assert bool(missing_online(plan_for(torch, python, indexes=server.indexes))) != exists


def test_online_does_not_take_another_build_for_the_one_asked_for(server):
    assert missing_online(plan_for("2.14.0", rocm="7.1", indexes=(server.url + "/rocm7.14",)))


def test_online_judges_the_first_index_that_answers(server):
    indexes = (server.url + "/gone", *server.indexes)
    assert missing_online(plan_for("2.13.0", "3.10", rocm="7.2", indexes=indexes)) == []


def test_online_reports_an_index_that_cannot_be_asked(server):
    server.routes["/cpu/torch/"] = Answer(503)
    (problem,) = missing_online(plan_for("stable", indexes=server.indexes))
    assert "could not ask" in problem.message


def test_online_follows_pips_own_configuration(server, tmp_path, monkeypatch):
    (tmp_path / "torch-2.13.0+cpu-cp311-cp311-linux_x86_64.whl").touch()
    (tmp_path / "numpy-2.13.1-cp311-cp311-linux_x86_64.whl").touch()
    monkeypatch.setenv("PIP_INDEX_URL", server.url + "/cpu")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", server.url + "/gone")
    monkeypatch.setenv("PIP_FIND_LINKS", tmp_path.as_uri())
    (problem,) = missing_online(plan_for("2.13.1", indexes=("default",)))
    assert problem.message.splitlines()[1:] == [
        "  torch 2.13.0 for CPU",
        f"  torch 2.17.0.dev{days_ago(1)} for CPU",
    ]


def serve(index, folder, *versions):
    page = "".join(f'<a href="torch-{version}-py3-none-any.whl">' for version in versions)
    index.routes[f"/{folder}/torch/"] = Answer(200, page.encode())


@pytest.mark.parametrize(("days", "errors", "warnings"), [(2, 0, 0), (9, 0, 1), (120, 1, 0)])
def test_online_judges_a_nightlys_age_and_names_the_toolkits_that_are_alive(
    days, errors, warnings, capsys
):
    with WheelIndex() as index:
        for tag, age in (("rocm7.1", 1), ("rocm7.2", days), ("rocm7.14", 60), ("rocm10.0", 1)):
            serve(index, tag, f"2.17.0.dev{days_ago(age)}+{tag}")
        problems = missing_online(plan_for("nightly", rocm="7.2", indexes=[index.url + "/{tag}"]))
    words = f"is {days} days old. These are still built: ROCm 10.0."
    assert [words in problem.message for problem in problems] == [True] * errors
    assert capsys.readouterr().err.count(words) == warnings


def test_online_reads_an_index_that_holds_every_rocm_together():
    with WheelIndex() as index:
        builds = (f"rocm7.13.0a{days_ago(90)}", f"rocm10.1.0a{days_ago(0)}")
        serve(index, "all", *(f"2.15.0a0+{label}" for label in builds))
        plan = plan_for("nightly", rocm="7.13", indexes=[index.url + "/all"])
        [problem] = missing_online(plan)
    assert problem.message.endswith("90 days old. These are still built: ROCm 10.1.")


def test_online_warns_of_a_stable_that_is_behind(server, capsys):
    assert missing_online(plan_for("stable", rocm="7.1", indexes=server.indexes)) == []
    assert "`stable` is torch 2.13.0+rocm7.1 here, and torch 2." in capsys.readouterr().err
