"""Real ccache and sccache, under real make and CMake."""

import shutil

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
