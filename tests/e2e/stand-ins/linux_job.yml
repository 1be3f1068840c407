# Stands in for test-infra's linux_job_VERSION.yml, which must never run outside PyTorch's runners.
# It does what the real one does around the script. run_script.py is its container.
on:
  workflow_call:
    inputs:
      script: {type: string}
      job-name: {type: string}
      runner: {type: string}
      timeout: {type: number}
      test-infra-ref: {type: string}
      docker-image: {type: string, default: pytorch/almalinux-builder}
      use-custom-docker-registry: {type: boolean, default: true}
      continue-on-error: {type: boolean, default: false}
      secrets-env: {type: string, default: ""}
      upload-artifact: {type: string}
      download-artifact: {type: string, default: ""}
jobs:
  job:
    name: ${{ inputs.job-name }}
    runs-on: ${{ inputs.runner }}
    steps:
      - uses: actions/checkout@v7
      - name: Keep the repository in a folder below the workspace
        shell: bash
        run: |
          shopt -s dotglob
          mkdir "$RUNNER_TEMP/project" && mv ./* "$RUNNER_TEMP/project"
          mkdir owner && mv "$RUNNER_TEMP/project" owner
          mkdir "$RUNNER_TEMP"/{artifacts,test-results,docs}
      - name: With a build.sh, version 2 would wait two hours for the image to appear in ECR
        if: inputs.use-custom-docker-registry && 'VERSION' == 'v2'
        shell: bash
        run: test ! -f owner/project/.ci/docker/build.sh
      - name: Download into the folder that is uploaded later
        if: inputs.download-artifact != ''
        uses: actions/download-artifact@stand-in
        with: {name: "${{ inputs.download-artifact }}", path: "${{ runner.temp }}/artifacts"}
      - continue-on-error: ${{ inputs.continue-on-error }}
        shell: bash
        env:
          SCRIPT: ${{ inputs.script }}
          WANTED_SECRETS: ${{ inputs.secrets-env }}
          ALL_SECRETS: ${{ toJSON(secrets) }}
        run: unshare --mount python3 "$STAND_INS/run_script.py" VERSION
      - name: Take the wheels in dist/ too
        if: always()
        shell: bash
        run: find owner/project -path 'owner/project/dist/*.whl' -exec mv -t "$RUNNER_TEMP/artifacts" {} +
      - if: always()
        uses: actions/upload-artifact@stand-in
        with: {name: "${{ inputs.upload-artifact }}", path: "${{ runner.temp }}/artifacts"}
