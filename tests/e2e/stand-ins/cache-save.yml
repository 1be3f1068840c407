name: Stand-in for actions/cache/save
description: Adds an entry to $STAND_IN_CACHE. As on GitHub, an entry is never replaced.
inputs:
  path: {required: true}
  key: {required: true}
runs:
  using: composite
  steps:
    - shell: bash
      env: {FOLDER: "${{ inputs.path }}", KEY: "${{ inputs.key }}"}
      run: |
        mkdir -p "$STAND_IN_CACHE"
        [[ -d $STAND_IN_CACHE/${KEY:?} || ! -d $FOLDER ]] || cp -r "$FOLDER" "$STAND_IN_CACHE/$KEY"
