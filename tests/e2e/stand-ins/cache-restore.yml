name: Stand-in for actions/cache/restore
description: Takes the entry with this key, or else the newest with this prefix, from $STAND_IN_CACHE.
inputs:
  path: {required: true}
  key: {required: true}
  restore-keys: {required: false}
outputs:
  cache-hit: {value: "${{ steps.restore.outputs.hit }}"}
  cache-primary-key: {value: "${{ inputs.key }}"}
runs:
  using: composite
  steps:
    - id: restore
      shell: bash
      env: {FOLDER: "${{ inputs.path }}", KEY: "${{ inputs.key }}", PREFIX: "${{ inputs.restore-keys }}"}
      run: |
        entry=$STAND_IN_CACHE/$KEY
        if [[ -d $entry ]]; then
          echo hit=true >>"$GITHUB_OUTPUT"
        elif [[ -n $PREFIX ]]; then
          entry=$(ls -dt "$STAND_IN_CACHE/$PREFIX"* 2>/dev/null | head -1) || true
        fi
        [[ ! -d $entry ]] || { mkdir -p "$FOLDER" && cp -r "$entry/." "$FOLDER"; }
