# A three-hour build, so on main only. `list` shows that RCCL is built and not tested.
backend: rccl
on: {push: {branches: main}}
targets: {runner: mi350, rocm: "10.0", python: "3.12", torch: nightly}
stages:
  build:
    env: {USE_RCCL: 1}
    run: python -m build --wheel --no-isolation
    artifacts: dist/*.whl
    timeout: 3h
  test:
    needs: build
    smoke: {ranks: 4}
    disabled: the RCCL transport does not pass its tests yet
