# yaml-language-server: $schema=schema/workflow.json
backend: rccl
on:
  pull_request:
  merge_group:
  push: {branches: [main], tags: ["ciflow/rocm/*"]}
  schedule: [{cron: "37 3 * * *"}]

targets:
  - {runner: mi350, rocm: "7.14", python: "3.12", torch: 2.14.1}
  - {runner: mi350, rocm: "10.0", python: "3.12", torch: nightly, events: schedule}

stages:
  test:
    smoke: {ranks: 4, level: full}
    timeout: 30m
