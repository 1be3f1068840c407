# Main, the cron, a ciflow tag, and pull requests with the label.
backend: rccl
on:
  pull_request: {paths-ignore: &prose ["**.md", docs/**]}
  push: {branches: main, tags: ciflow/rocm/*, paths-ignore: *prose}
  schedule: {cron: "0 */12 * * *"}
targets:
  runner: mi350
  rocm: "10.0"
  torch: nightly
  when: [{branch: main}, {tag: ciflow/rocm/*}, {label: ciflow/rocm}]
stages:
  test:
    smoke: true
    run: python -m tests.integration --gpus "$CCL_RANKS" --output "$CCL_OUTPUT"
  models:
    run: python -m tests.models --gpus "$CCL_RANKS"
    disabled: the attention kernel runs out of memory on gfx950
