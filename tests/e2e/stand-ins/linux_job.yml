# Stands in for both of test-infra's workflows, which must never run outside PyTorch's runners.
# Like them it downloads into the folder that it uploads, and hands the script few variables.
on:
  workflow_call:
    inputs:
      script: {type: string}
      job-name: {type: string}
      runner: {type: string}
      timeout: {type: number}
      test-infra-ref: {type: string}
      secrets-env: {type: string, default: ""}
      upload-artifact: {type: string}
      download-artifact: {type: string, default: ""}
jobs:
  job:
    name: ${{ inputs.job-name }}
    runs-on: ${{ inputs.runner }}
    steps:
      - uses: actions/checkout@v7
      - if: inputs.download-artifact != ''
        uses: actions/download-artifact@stand-in
        with: {name: "${{ inputs.download-artifact }}", path: "${{ runner.temp }}/artifacts"}
      - shell: python3 {0}
        env:
          SCRIPT: ${{ inputs.script }}
          WANTED_SECRETS: ${{ inputs.secrets-env }}
          ALL_SECRETS: ${{ toJSON(secrets) }}
        run: |
          import json, os, subprocess
          kept = ("GITHUB", "CI", "RUNNER", "PATH", "HOME", "PIP_")
          env = {name: value for name, value in os.environ.items() if name.startswith(kept)}
          secrets = json.loads(os.environ["ALL_SECRETS"])
          env |= {f"SECRET_{name}": secrets[name] for name in os.environ["WANTED_SECRETS"].split()}
          env["RUNNER_ARTIFACT_DIR"] = env["RUNNER_TEMP"] + "/artifacts"
          os.makedirs(env["RUNNER_ARTIFACT_DIR"], exist_ok=True)
          subprocess.run(["bash", "-euxo", "pipefail", "-c", os.environ["SCRIPT"]], env=env, check=True)
      - if: always()
        uses: actions/upload-artifact@stand-in
        with: {name: "${{ inputs.upload-artifact }}", path: "${{ runner.temp }}/artifacts"}
