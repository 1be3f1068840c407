name: GPU
backend: nccl
on:
  pull_request: {paths-ignore: "**.md"}
  push: {branches: main, tags: ciflow/gpu/*}
  schedule: {cron: 17 3 * * *}
drafts: skip
fork-schedules: skip
dependabot: skip
forks: fail
variants:
  lean: {env: {USE_PROFILER: 0}, allow-failure: the profiler cannot be switched off yet}
targets:
  - {runner: a10g, cuda: 13.0, python: 3.12, torch: 2.13.0, variant: [default, lean]}
  - {runner: h100, cuda: 13.0, python: 3.13, torch: 2.13.0, when: [{branch: main}, {label: h100}]}
  - runner: dgx
    cuda: 13.0
    python: 3.11
    torch: nightly
    unless: {tag: ciflow/*}
    before: [{uses: Jimver/cuda-toolkit@v0.2.30, with: {cuda: "{cuda}"}}]
    after: [{run: nvidia-smi}]
  - {runner: cluster, cuda: 13.0, python: 3.10, torch: stable, events: schedule, disabled: the queue is full}
env:
  QUARANTINED: {var: QUARANTINED_TESTS, local: ""}
  HF_TOKEN: {secret: HF_TOKEN}
checkout: {fetch-depth: 0}
packages: torchvision
prepare: source scripts/toolchain.sh
setup: [{run: scripts/fetch-data, retry: true}, pip install -r requirements.txt]
stages:
  build: {run: python -m build --wheel --no-isolation, artifacts: dist/*.whl, timeout: 90m}
  test: {needs: build, extras: test, smoke: {ranks: 4, level: full}, run: pytest tests}
