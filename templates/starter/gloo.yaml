# yaml-language-server: $schema=schema/workflow.json
${output}backend: gloo
on:  # GitHub's own syntax
  pull_request:
  merge_group:  # without it, a merge queue waits for ever for the gate
  push: {branches: [main]}

targets:  # a list gives one target for each value, as in python: ["3.12", "3.13"]
  - runner: cpu
    torch: 2.13.0  # or stable, nightly, preinstalled
    index: [https://download.pytorch.org/whl/cpu, default]  # the first that answers

# setup: pip install -e . pytest  # runs once torch is installed
stages:
  test:
    smoke: {ranks: 4}  # check the values of every collective
    watch: true  # if a `run` script hangs, name the rank at fault
    # run: pytest tests
