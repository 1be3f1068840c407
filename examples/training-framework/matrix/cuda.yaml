# Main, the cron, and every pull request that does not ask for ROCm instead.
backend: nccl
on:
  pull_request: {paths-ignore: &prose ["**.md", docs/**]}
  push: {branches: main, paths-ignore: *prose}
  schedule: {cron: "0 */12 * * *"}
targets:
  runner: h100
  cuda: "13.2"
  image-version: "12.8"
  torch: nightly
  unless: {label: ciflow/rocm}
stages:
  test:
    smoke: true
    run: python -m tests.integration --gpus "$CCL_RANKS" --output "$CCL_OUTPUT"
  models:
    env: {HF_TOKEN: {secret: HF_TOKEN, local: ""}}
    run: python -m tests.models --gpus "$CCL_RANKS"
    timeout: 90m
  recovery:
    setup: python -m tests.coordinator &  # lives until the job ends
    run: python -m tests.recovery --gpus "$CCL_RANKS"
    allow-failure: restarts still race with checkpoint writes
