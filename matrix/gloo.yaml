# yaml-language-server: $schema=schema/workflow.json
backend: gloo
on:
  pull_request:
  merge_group:
  push: {branches: [main]}
  schedule: [{cron: "17 3 * * *"}]

targets:
  - runner: cpu
    torch: 2.13.0
    index: [https://download.pytorch.org/whl/cpu, default]
  - {runner: cpu, python: "3.10", torch: 2.6.0, events: schedule}
  - {runner: cpu, python: "3.13", torch: nightly, events: schedule}
  - {runner: cpu, python: ["3.10", "3.13"], torch: none}

stages:
  test:
    exclude: {torch: none}
    smoke: {ranks: 4}
    timeout: 15m
  # The watch reads private parts of torch, so its tests run on the oldest and the newest.
  ranks:
    only: [{torch: 2.6.0}, {torch: nightly}]
    setup: pip install --editable . hypothesis numpy pytest
    run: pytest tests/ranks
    timeout: 30m
  # This repository's own checks. Their nox sessions install what they need.
  lint:
    only: {torch: none, python: "3.13"}
    run: scripts/nox -s lint generate-check
    timeout: 15m
  unit:
    only: {torch: none}
    run: scripts/nox -s tests
    timeout: 30m
