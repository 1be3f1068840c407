"""What the tool is asked to run. tests/e2e/test_job_cache.py has the real tools."""

import subprocess

import pytest
from support.job_project import write_program

from cclmatrix.jobs.compiler_cache.wrappers import Wrappers


@pytest.fixture
def run(shell, tmp_path):
    for name in ("nvcc", "hipcc", "gcc"):
        write_program(tmp_path / "bin" / name, f'echo "{name} ran $*"')
    write_program(tmp_path / "bin/tool", 'echo "$*"')
    shell.env = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "W": str(tmp_path / "the wrappers")}

    def run(tool, script):
        wrappers = Wrappers(tmp_path / "the wrappers", tool, shell)
        wrappers.install(str(tmp_path / "bin/tool"), "cuda", caches_nvcc=True)
        output = subprocess.check_output(["sh", "-c", script], env=shell.env, text=True)
        return output.replace(str(tmp_path), "").strip()

    return run


@pytest.mark.parametrize(
    ("given", "passed"),
    [
        ("-ccbin gcc", "-ccbin /bin/gcc"),
        ('-ccbin "$W/gcc"', "-ccbin /bin/gcc"),
        ('--compiler-bindir="$W"', "-ccbin=/bin/gcc"),
        ("-ccbin /opt/gcc/bin", "-ccbin /opt/gcc/bin"),
        ("-ccbin absent", "-ccbin absent"),
        ("--generate-dependencies-with-compile --dependency-output k.d", "-MD -MF k.d"),
        ("-MMD -MF k.d", "-MD -MF k.d"),
        ("-Xcompiler -MMD", "-Xcompiler -MMD"),
    ],
)
def test_the_tool_gets_nvccs_options_in_the_form_that_it_understands(run, given, passed):
    assert run("sccache", f"$PYTORCH_NVCC -c k.cu {given}") == f"nvcc -c k.cu {passed}"


def test_ccache_gets_a_list_of_headers_that_is_deleted_afterwards(run, tmp_path):
    (tmp_path / "temporary").mkdir()
    output = run("ccache", f"TMPDIR={tmp_path}/temporary $PYTORCH_NVCC -dc k.cu -Xcompiler -MD")
    assert output.startswith("nvcc -dc k.cu -Xcompiler -MD -MD -MF /temporary/")
    assert not list((tmp_path / "temporary").iterdir())


@pytest.mark.parametrize("command", ["gcc -M a.c", "gcc -E a.c", "nvcc -dlink a.o"])
def test_what_compiles_nothing_does_not_reach_the_tool(run, command):
    assert run("ccache", f"ccache {command}") == command.replace(" ", " ran ", 1)


def test_the_tools_own_options_reach_it(run):
    assert run("ccache", "ccache -M 5G") == "-M 5G"


@pytest.mark.parametrize("language", ["CXX", "HIP"])
def test_cmake_reaches_the_launcher_whatever_is_first_on_path(run, language):
    script = f'PATH=/usr/bin:$PATH; "$CMAKE_{language}_COMPILER_LAUNCHER" "$W/gcc" -c a.c'
    assert run("sccache", script) == "gcc -c a.c"


@pytest.mark.parametrize("tool", ["ccache", "sccache"])
def test_hipccs_version_and_variables_are_part_of_the_key(run, tmp_path, tool):
    write_program(tmp_path / "bin/hipcc", 'echo "HIP version: 7"; echo "InstalledDir: $0"')
    write_program(
        tmp_path / "bin/tool", 'echo "$CCLMATRIX_COMPILER_KEY$SCCACHE_C_CUSTOM_CACHE_BUSTER"'
    )
    variables = "CCACHE_COMPILERCHECK=content HIPCC_COMPILE_FLAGS_APPEND=-g"
    assert run(tool, f"{variables} {tool} hipcc -c k.hip") == "HIP version: 7 -g"
