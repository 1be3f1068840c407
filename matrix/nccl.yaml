# yaml-language-server: $schema=schema/workflow.json
backend: nccl
on:
  pull_request:
  merge_group:
  push: {branches: [main]}
  schedule: [{cron: "27 3 * * *"}]

targets:
  - {runner: a10g, cuda: "13.2", python: "3.12", torch: 2.16.0}
  - {runner: h100, cuda: "13.2", python: "3.12", torch: nightly, events: schedule}

stages:
  test:
    smoke:
      - {level: full}
      - {backend: gloo, device: cuda}
    timeout: 30m
