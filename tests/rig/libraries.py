"""Compiles a library under the name of each of NVIDIA's that torch links.

The CUDA runtime's holds all of `native/`, NCCL included, and the others link to it. A function
that `native/` lacks is a stub, which says so and fails.
"""

import re
import subprocess
from collections import defaultdict
from pathlib import Path

NATIVE = Path(__file__).with_name("native")
RUNTIME = "libcudart.so.13"
# The loader checks the version that a symbol was linked with. Most are the library's name.
SYMBOL_VERSIONS = {"libnvshmem_host.so.3": "NVSHMEM"}
STUB = """\
__attribute__((weak)) int {name}() {{
  fputs("rig: {name} is not implemented\\n", stderr);
  return 801;  /* cudaErrorNotSupported */
}}
"""


def compile_libraries(*, torch_libraries, headers, output, scratch):
    names, functions = _what_torch_links(torch_libraries)

    def link(name, *inputs):
        version = SYMBOL_VERSIONS.get(name, name)
        stubs, script = scratch / "stubs.c", scratch / "version.map"
        bodies = (STUB.format(name=function) for function in sorted(functions[version]))
        stubs.write_text("#include <stdio.h>\n" + "".join(bodies))
        script.write_text(f"{version} {{ global: *; }};")
        (output / name).unlink(missing_ok=True)  # a running process may have it mapped
        options = f"-Wl,-soname,{name},--version-script={script},-rpath,$ORIGIN,--no-as-needed"
        _run("gcc", "-shared", "-fPIC", options, "-o", output / name, stubs, *inputs)

    # As one unit, so that the standard headers are compiled once.
    source, compiled = scratch / "native.cpp", scratch / "native.o"
    source.write_text("".join(f'#include "{path}"\n' for path in sorted(NATIVE.glob("*.cpp"))))
    includes = [f"-isystem{folder}" for folder in headers]
    _run("g++", "-std=gnu++17", "-O1", "-fPIC", "-fwrapv", *includes, "-c", source, "-o", compiled)
    output.mkdir(parents=True, exist_ok=True)
    link(RUNTIME, compiled, "-lstdc++", "-lm", "-ldl", "-pthread")
    for name in sorted(names - {RUNTIME}):
        link(name, output / RUNTIME)


def _what_torch_links(folder):
    """NVIDIA's libraries, and their functions by symbol version."""
    names, functions = set(), defaultdict(set)
    for library in folder.glob("lib*.so"):
        names.update(re.findall(r"\[(lib(?:cu|nv|nccl)[^]]*)\]", _run("readelf", "-d", library)))
        undefined = _run("nm", "--dynamic", "--undefined-only", library)
        for function, version in re.findall(r" U (\w+)(?:@(\S+))?", undefined):
            if re.match(r"libcu|libnv|NVSHMEM", version):
                functions[version].add(function)
            elif not version and re.match(r"nccl|cu[A-Zs]|nvshmem", function):
                functions[RUNTIME].add(function)
    return names, functions


def _run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
