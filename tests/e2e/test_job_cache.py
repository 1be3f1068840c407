"""Real ccache and sccache, under real make and CMake."""

import shutil
from pathlib import Path

import pytest
from support.job_project import JobProject, write_program

pytestmark = pytest.mark.e2e

BUILD = "build-ci-none"
CMAKE = """
cmake_minimum_required(VERSION 3.17)
set(CMAKE_CXX_COMPILER_WORKS 1)
set(CMAKE_CXX_ABI_COMPILED 1)
project(demo CXX)
add_library(b STATIC b.cpp)
"""
# As nvcc does, it preprocesses for a GPU, and compiles for the host too.
NVCC = """
for argument; do
  shift
  case $argument in
    -E) set -- "$@" -E -D__CUDA_ARCH__=800 ;;
    cu) set -- "$@" c++ ;;
    *) set -- "$@" "$argument" ;;
  esac
done
exec "$(dirname "$0")/../compiler" -x c++ $NVCC_APPEND_FLAGS "$@"
"""
KERNEL = """
#ifndef __CUDA_ARCH__
extern "C" int printf(const char*, ...);
int main() {{ printf("<%d %d %d>", {}, FLAG, RELEASE); }}
#endif
"""


def checkout(root, tool, tmp_path):
    project = JobProject(root, {"CCLMATRIX_CACHE": str(tmp_path / "cache")})
    project.write(f"""
        targets: [{{runner: cpu, torch: none}}]
        stages:
          build:
            cache: {tool}
            run: |
              make CXXFLAGS="-g '-I$PWD/include'" a.o
              cmake -B build; cmake --build build
              c++ main.cpp a.o build/libb.a -o main; ./main
    """)
    (root / "include").mkdir()
    for name, text in {
        "CMakeLists.txt": CMAKE,
        "include/a.h": "#define A 1",
        "a.cpp": '#include "a.h"\nint a() { return A; }',
        "b.cpp": "int b() { return 2; }",
        "main.cpp": 'extern "C" int printf(const char*, ...); int a(), b();\n'
        'int main() { printf("sum %d\\n", a() + b()); }',
    }.items():
        (root / name).write_text(f"{text}\n")
    return project


@pytest.mark.parametrize(("tool", "second"), [("ccache", "elsewhere"), ("sccache", "a project")])
def test_a_fresh_checkout_hits_and_an_edited_header_misses(tmp_path, tool, second):
    cold = checkout(tmp_path / "a project", tool, tmp_path)
    assert "sum 3" in cold.run(BUILD)
    assert cold.lock(BUILD)["cache"] == {"tool": tool, "hits": 0, "misses": 2}

    shutil.rmtree(cold.root)
    warm = checkout(tmp_path / second, tool, tmp_path)
    warm.run(BUILD, env={"GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md")})
    summary = (tmp_path / "summary.md").read_text()
    assert f"{tool}: 2 of 2 compilations came from the cache (100%)" in summary

    (warm.root / "a.o").unlink()
    (warm.root / "include/a.h").write_text("#define A 5\n")
    assert "sum 7" in warm.run(BUILD)
    assert warm.lock(BUILD)["cache"] == {"tool": tool, "hits": 0, "misses": 1}


def test_ccache_never_gives_nvcc_an_outdated_object(tmp_path):
    write_program(tmp_path / "kit/bin/nvcc", NVCC)
    project = JobProject(tmp_path / "a project", {"CCLMATRIX_CACHE": str(tmp_path / "cache")})
    project.write(f"""
        targets: [{{runner: cpu, cuda: 13.0, torch: none}}]
        env: {{CUDA_HOME: {tmp_path}/kit}}
        stages:
          build:
            cache: ccache
            run: |
              build() {{
                cp -p $1.cu k.cu; cp $3.sh $CUDA_HOME/compiler
                NVCC_APPEND_FLAGS=-DFLAG=$2 $PYTORCH_NVCC -c k.cu -o k.o; c++ k.o; ./a.out
              }}
              build 1 1 1; build 2 1 1; build 2 2 1; build 2 2 2; build 1 1 1; echo
    """)
    for number in (1, 2):
        (project.root / f"{number}.cu").write_text(KERNEL.format(number))
        write_program(
            project.root / f"{number}.sh",
            f'case $* in *--version) echo {number} ;; *) g++ -DRELEASE={number} "$@" ;; esac',
        )
    output = project.run("build-ci")
    assert "<1 1 1><2 1 1><2 2 1><2 2 2><1 1 1>" in output
    assert "ccache: 1 of 5 compilations" in output


@pytest.mark.parametrize(("version", "is_cached"), [("0.8.2", False), ("0.10.0", True)])
def test_only_a_recent_sccache_gets_nvcc(tmp_path, version, is_cached):
    write_program(tmp_path / "bin/nvcc", "")
    write_program(
        tmp_path / "bin/sccache",
        f"""
        case $1 in
          --version) echo sccache {version} ;;
          nvcc) echo "sccache got $*" ;;
          *) exec {shutil.which("sccache")} "$@" ;;
        esac
        """,
    )
    project = JobProject(tmp_path / "a project", {"CCLMATRIX_CACHE": str(tmp_path / "cache")})
    project.write(f"""
        targets: [{{runner: cpu, torch: none}}]
        prepare: export PATH={tmp_path}/bin:$PATH
        stages: {{build: {{cache: sccache, run: '"$CMAKE_CUDA_COMPILER_LAUNCHER" nvcc -c k.cu'}}}}
    """)
    output = project.run(BUILD)
    assert ("sccache got nvcc -c k.cu" in output) == is_cached
    assert ("nvcc ran without a cache" in output) != is_cached
    assert project.lock(BUILD)["cache"]["misses"] == (0 if is_cached else 1)


@pytest.mark.parametrize("has_ccache", [True, False])
def test_torch_may_choose_sccache_by_itself_but_not_ccache(tmp_path, has_ccache):
    """That is the only way to the cache for an extension that is built without ninja."""
    (tmp_path / "bin").mkdir()
    for program in Path("/usr/bin").iterdir():
        if has_ccache or program.name != "ccache":
            (tmp_path / "bin" / program.name).symlink_to(program)
    project = JobProject(tmp_path / "a project", {"CCLMATRIX_CACHE": str(tmp_path / "cache")})
    project.write("""
        targets: [{runner: cpu, torch: none}]
        stages: {build: {cache: sccache, run: 'echo "<${TORCH_NO_COMPILER_WRAPPER-}>"'}}
    """)
    output = project.run(BUILD, env={"PATH": str(tmp_path / "bin")})
    assert ("<1>" if has_ccache else "<>") in output


def test_a_compilation_that_ccache_refuses_counts_as_a_miss(tmp_path):
    project = JobProject(tmp_path / "a project", {"CCLMATRIX_CACHE": str(tmp_path / "cache")})
    project.write("""
        targets: [{runner: cpu, torch: none}]
        stages:
          build: {cache: ccache, run: cc -M a.c; cc -c a.c; cc -c a.c; cc -save-temps -c a.c}
    """)
    (project.root / "a.c").write_text("int a;\n")
    output = project.run(BUILD)
    assert "could not cache 1 of the compilations: unsupported compiler option" in output
    assert project.lock(BUILD)["cache"] == {"tool": "ccache", "hits": 1, "misses": 2}
    assert "an isolated build" not in output


def test_headers_in_an_isolated_builds_folder_get_a_warning(tmp_path):
    project = JobProject(tmp_path / "a project", {"CCLMATRIX_CACHE": str(tmp_path / "cache")})
    project.write(f"""
        targets: [{{runner: cpu, torch: none}}]
        stages:
          build: {{cache: ccache, run: cc -I{tmp_path}/pip-build-env-x/torch/include -c a.c}}
    """)
    (project.root / "a.c").write_text("int a;\n")
    assert "Pass --no-build-isolation" in project.run(BUILD)


@pytest.mark.parametrize(("toolkit", "program"), [("cuda: 13.0", "nvcc"), ("rocm: 7.2", "hipcc")])
def test_torchs_device_compiler_is_the_toolkits_own_under_the_cache(tmp_path, toolkit, program):
    write_program(tmp_path / "kit/bin" / program, "")
    write_program(tmp_path / "bin/ccache", 'echo "ccache got $*"')
    project = JobProject(tmp_path / "project", {})
    project.write(f"""
        targets: [{{runner: cpu, {toolkit}, torch: none}}]
        prepare: export PATH={tmp_path}/bin:$PATH
        stages:
          build:
            cache: ccache
            run: CUDA_HOME={tmp_path}/kit ROCM_PATH={tmp_path}/kit $PYTORCH_NVCC -c k.cu
    """)
    assert f"ccache got {tmp_path}/kit/bin/{program} -c k.cu" in project.run("build-ci")
