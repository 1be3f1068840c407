backend: rccl
on: {pull_request: , schedule: {cron: 17 3 * * *}}
forks: fail
dependabot: skip
targets:
  - {runner: mi350, rocm: 7.14}
  - {runner: lab, rocm: 10.0}
  - {runner: box, rocm: 10.1, disabled: no driver yet}
stages:
  build: {run: make, artifacts: dist/*.whl, timeout: 3h}
  test: {needs: build, smoke: true}
