import pytest
from support.linting import AWS, TOKEN, V2, V3, composite, lint, rules, steps, workflow

from cclmatrix.backends import AMD, NVIDIA

TEST = steps("run: pytest")
INDEX = "pip install torch --index-url https://download.pytorch.org/whl/"


@pytest.mark.parametrize(
    ("block", "rule", "words"),
    [
        ("{id-token: read}", "invalid-level", "only none, write"),
        ("{models: write}", "invalid-level", "only none, read"),
        ("{contents: wirte}", "invalid-level", "Did you mean 'write'?"),
        ("{contents: '${{ matrix.level }}'}", "invalid-level", "takes no expression"),
        ("readall", "invalid-level", "Did you mean 'read-all'?"),
        ("[contents]", "invalid-level", "scopes with their levels"),
        ("{id_token: write}", "unknown-scope", "Did you mean 'id-token'?"),
    ],
)
def test_a_block_is_checked(tmp_path, block, rule, words):
    [finding] = lint(tmp_path, workflow(TEST, top=f"permissions: {block}"))
    assert (finding.rule, finding.place.line) == (rule, 2)
    assert words in finding.message


@pytest.mark.parametrize(
    ("body", "unused"),
    [
        (steps("uses: actions/checkout@v7", "run: pytest"), True),
        (steps("run: bash plain.sh"), True),
        (f"uses: {V2}\nwith: {{gpu-arch-type: cuda}}", True),
        (f"uses: {V3}", False),
        (steps(AWS), False),
        (steps("uses: someone/unknown@v1"), False),
        (steps("run: bash absent.sh"), False),
        (steps("run: uv publish"), False),
    ],
)
def test_a_token_is_unused_only_where_every_step_is_known(tmp_path, body, unused):
    for text in (workflow(body, TOKEN), workflow(body, top=TOKEN)):
        findings = lint(tmp_path, text, {"plain.sh": "pytest"})
        assert rules(findings) == ["unused-id-token"] * unused


@pytest.mark.parametrize(
    ("runner", "image", "options", "expected"),
    [
        ("[self-hosted, gpu]", "nvidia/cuda", "--shm-size=8g", ["missing-gpu-devices"]),
        ("self-hosted", "rocm/dev", "", ["default-shared-memory", "missing-gpu-devices"]),
        ("mi350", "rocm/dev", "--gpus all --ipc=host", ["missing-gpu-devices"]),
        ("mi350", "rocm/dev", "--device /dev/kfd --ipc host", ["missing-gpu-devices"]),
        ("lab", "ours", "--gpus all", ["default-shared-memory"]),
        ("lab", "ours", " ".join([*NVIDIA.container_flags, "--shm-size=8g"]), []),
        ("lab", "rocm/dev", " ".join([*AMD.container_flags, "--shm-size=8g"]), []),
        ("gpu", "rocm/dev", "${{ vars.FLAGS }}", []),
        ("ubuntu-24.04", "rocm/dev", "", []),
        ("gpu", "python:3.12", "", []),
    ],
)
def test_a_gpu_container(tmp_path, runner, image, options, expected):
    container = f"container: {{image: '{image}', options: '{options}'}}"
    assert rules(lint(tmp_path, workflow(f"runs-on: {runner}", container, TEST))) == expected


@pytest.mark.parametrize(("name", "warns"), [("test", True), ("build", False)])
def test_a_job_that_only_compiles_needs_no_devices(tmp_path, name, warns):
    text = workflow("runs-on: self-hosted", "container: rocm/dev", steps("run: make"))
    assert bool(lint(tmp_path, text.replace("test:", f"{name}:"))) == warns


@pytest.mark.parametrize(
    ("flags", "warns"), [("", True), ("--ipc=host", False), ("$DOCKER_FLAGS", False)]
)
def test_a_container_that_a_script_starts(tmp_path, flags, warns):
    text = workflow(steps(f"run: docker run --gpus all {flags} image pytest"))
    assert rules(lint(tmp_path, text)) == ["default-shared-memory"] * warns


@pytest.mark.parametrize(
    ("arch", "version", "index", "warns"),
    [
        ("rocm", "7.2", "nightly/rocm7.0", True),
        ("rocm", "7.1", "rocm7.14", True),
        ("rocm", "7.2", "cu130", True),
        ("cuda", "13.0", "cu128", True),
        ("cuda", "12.8.1", "test/cu128", False),
        ("rocm", "6.2", "rocm6.2.4", False),
        ("rocm", "7.2", "rocm${{ matrix.version }}", False),
        ("rocm", "7.2", "rocm${VERSION}", False),
        ("rocm", "7.2", f"cu130 || {INDEX}rocm7.2", False),
    ],
)
def test_the_torch_index_follows_the_row(tmp_path, arch, version, index, warns):
    job = f"""
        uses: {V2}
        strategy: {{matrix: {{version: ['{version}']}}}}
        with:
          gpu-arch-type: {arch}
          gpu-arch-version: ${{{{ matrix.version }}}}
          script: |
            set -e
            {INDEX}{index}
    """
    findings = lint(tmp_path, workflow(job, top="permissions: write-all"))
    assert [(f.rule, f.place.line) for f in findings] == [("torch-index-mismatch", 12)] * warns


def test_the_torch_index_follows_the_image(tmp_path):
    image = "runs-on: ubuntu-24.04\ncontainer: rocm/dev-ubuntu-24.04:7.2"
    [finding] = lint(tmp_path, workflow(image, steps(f"run: {INDEX}rocm7.0")))
    assert "is for ROCm 7.2, but takes torch from the index 'rocm7.0'" in finding.message


@pytest.mark.parametrize(("rows", "warns"), [("[cuda, rocm]", True), ("[cuda]", False)])
def test_rocm_on_v3(tmp_path, rows, warns):
    call = f"uses: {V3}\nwith: {{gpu-arch-type: '${{{{ matrix.arch }}}}'}}"
    text = workflow(call, TOKEN, f"strategy: {{matrix: {{arch: {rows}}}}}")
    assert rules(lint(tmp_path, text)) == ["rocm-on-v3"] * warns


@pytest.mark.parametrize(
    ("matrix", "step", "unread"),
    [
        ("{a: [1], include: [{torch-spec: x}]}", "run: echo ${{ matrix.A }}", ["torch-spec"]),
        ("{a: [1], ab: [1]}", "{if: \"matrix['ab']\", run: make}", ["a"]),
        ("{a: [1]}", "run: echo matrix.a", ["a"]),
        ("{a: [1]}", "run: echo ${{ toJSON(matrix) }}", []),
        ("{a: [1]}", "uses: ./reads", []),
        ("{a: [1], include: [{a: 1, b: 2}]}", "run: echo ${{ matrix.b }}", []),
        ("{include: [{name: title}]}", "run: make", []),
    ],
)
def test_a_matrix_key_that_is_never_read(tmp_path, matrix, step, unread):
    action = {"reads/action.yml": composite("run: echo ${{ matrix.a }}")}
    findings = lint(tmp_path, workflow(f"strategy: {{matrix: {matrix}}}", steps(step)), action)
    assert [finding.message.split("'")[3] for finding in findings] == unread


@pytest.mark.parametrize(
    ("entry", "number"),
    [
        ("python-version: 3.10", "3.1"),
        ("cuda: 13.0", "13"),
        ("interpreter: 3.10", "3.1"),
        ("python-version: '3.10'", None),
        ("python-version: 3.10.0", None),
        ("python-version: 3.12", None),
        ("threshold: 0.50", None),
        ("scale: 1.0", None),
    ],
)
def test_a_version_that_becomes_another_number(tmp_path, entry, number):
    findings = lint(tmp_path, workflow(steps(f"{{uses: a/b@v1, with: {{{entry}}}}}")))
    assert [f.message.split()[-3] for f in findings] == ([f"{number}."] if number else [])
