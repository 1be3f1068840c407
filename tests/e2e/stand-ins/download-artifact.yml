name: Stand-in for actions/download-artifact
description: Takes an artifact from $STAND_IN_STORE.
inputs:
  name: {default: ""}
  pattern: {default: ""}
  merge-multiple: {default: "false"}
  path: {required: true}
runs:
  using: composite
  steps:
    - shell: bash
      env: {NAME: "${{ inputs.name }}", PATTERN: "${{ inputs.pattern }}", FOLDER: "${{ inputs.path }}"}
      run: |
        mkdir -p "$FOLDER"
        if [[ -n $NAME ]]; then exec cp -r "$STAND_IN_STORE/$NAME/." "$FOLDER"; fi
        shopt -s nullglob
        for artifact in "$STAND_IN_STORE"/${PATTERN:-*}; do
          cp -r "$artifact${{ inputs.merge-multiple == 'true' && '/.' || '' }}" "$FOLDER"
        done
