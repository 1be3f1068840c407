name: Stand-in for actions/download-artifact
description: Takes an artifact from $STAND_IN_STORE.
inputs:
  name: {required: true}
  path: {required: true}
runs:
  using: composite
  steps:
    - shell: bash
      env: {NAME: "${{ inputs.name }}", FOLDER: "${{ inputs.path }}"}
      run: mkdir -p "$FOLDER" && cp -r "$STAND_IN_STORE/$NAME/." "$FOLDER"
