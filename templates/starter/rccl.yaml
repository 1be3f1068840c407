# yaml-language-server: $schema=schema/workflow.json
${output}backend: rccl
on:  # GitHub's own syntax
  pull_request:
  merge_group:  # without it, a merge queue waits for ever for the gate
  push: {branches: [main]}

targets:  # a list gives one target for each value, as in python: ["3.12", "3.13"]
  - {runner: amd, rocm: "7.14", python: "3.12", torch: 2.14.1}

# setup: pip install -e . pytest  # runs once torch is installed
stages:
  test:
    smoke: true  # check the values of every collective, one rank on each GPU
    watch: true  # if a `run` script hangs, name the rank at fault
    # run: pytest tests
