# Build the wheel once, hand it over, and check every collective's values on it.
backend: gloo
on: [pull_request, push]
targets:
  runner: cpu
  torch: 2.13.0
  index: [https://download.pytorch.org/whl/cpu, default]
stages:
  build:
    cache: ccache
    setup: pip install build "setuptools>=70.1"
    run: python -m build --wheel --no-isolation
    artifacts: dist/*.whl
  test:
    needs: build
    smoke: {backend: storeccl, import: storeccl, ranks: 3}
