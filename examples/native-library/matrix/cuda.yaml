# Three wheels, each built on a CPU and tested on GPUs; the C++ tests need no wheel.
backend: nccl
on: {pull_request: , push: {branches: main}}
variants:
  lean:
    env: {USE_TRANSPORT: 0, USE_PROFILER: 0}
targets:
  - {runner: a10g, cuda: "13.2", python: "3.12", torch: stable}
  - {runner: a10g, cuda: "13.2", python: "3.12", torch: nightly, variant: [default, lean]}
stages:
  build:
    runner: cpu
    run: python -m build --wheel --no-isolation
    artifacts: dist/*.whl
  cpp:
    only: {variant: default}
    run: cmake -B build && cmake --build build && ctest --test-dir build
  test:
    needs: build
    extras: dev
    timeout: 2h
    ranks: 4
    env:
      QUARANTINED: {var: QUARANTINED_TESTS, local: ""}
    smoke:
      - {backend: nccl}
      - {backend: fastcomm, import: fastcomm}
      - {backend: gloo}
      - {backend: gloo, device: cuda}
    run: pytest tests/integration -k "${QUARANTINED:+not ($QUARANTINED)}"
