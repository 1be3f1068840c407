# What actions and reusable workflows need. docs/lint.md explains the keys, and a project adds
# to this table, or overrides a name in it, under `needs` in .github/cclmatrix-lint.yaml.

# Clouds

aws-actions/configure-aws-credentials:
  - permissions: {id-token: write}
    when: >-
      inputs.role-to-assume && !inputs.aws-access-key-id && !inputs.web-identity-token-file
      && inputs.role-chaining != 'true' && inputs.force-skip-oidc != 'true'
      && (!inputs.use-existing-credentials || inputs.use-existing-credentials == 'false')
      && !env.AWS_ACCESS_KEY_ID
    why: assumes an AWS role by OIDC
    aws-role: ${{ inputs.role-to-assume }}
  - permissions: {id-token: write}
    when: >-
      inputs.role-to-assume && !inputs.aws-access-key-id && !inputs.web-identity-token-file
      && inputs.role-chaining != 'true' && inputs.force-skip-oidc != 'true'
      && (inputs.use-existing-credentials && inputs.use-existing-credentials != 'false'
      || env.AWS_ACCESS_KEY_ID)
    why: assumes an AWS role by OIDC unless it has credentials
    optional: true
    aws-role: ${{ inputs.role-to-assume }}
google-github-actions/auth:
  permissions: {id-token: write}
  when: inputs.workload_identity_provider
  why: signs in to Google Cloud by OIDC
azure/login:
  permissions: {id-token: write}
  when: "!inputs.creds && (!inputs.auth-type || inputs.auth-type == 'SERVICE_PRINCIPAL')"
  why: signs in to Azure by OIDC
hashicorp/vault-action:
  permissions: {id-token: write}
  when: inputs.method == 'jwt' && !inputs.jwtPrivateKey
  why: signs in to Vault by OIDC
octo-sts/action:
  permissions: {id-token: write}
  why: trades the job's identity for a GitHub token
open-security-tools/ost-simple-sts:
  permissions: {id-token: write}
  why: trades the job's identity for a GitHub token
aliyun/configure-aliyun-credentials-action:
  permissions: {id-token: write}
  when: inputs.role-to-assume && inputs.oidc-provider-arn
  why: assumes an Alibaba Cloud role by OIDC
chainguard-dev/setup-chainctl:
  permissions: {id-token: write}
  when: inputs.identity
  why: signs in to Chainguard by OIDC
infisical/secrets-action:
  permissions: {id-token: write}
  when: inputs.method == 'oidc'
  why: signs in to Infisical by OIDC
jfrog/setup-jfrog-cli:
  permissions: {id-token: write}
  when: inputs.oidc-provider-name
  why: signs in to JFrog by OIDC
pulumi/auth-actions:
  permissions: {id-token: write}
  why: signs in to Pulumi Cloud by OIDC
tailscale/github-action:
  permissions: {id-token: write}
  when: inputs.audience
  why: joins a tailnet by OIDC
teleport-actions/auth:
  permissions: {id-token: write}
  why: signs in to Teleport by OIDC

# Publishing

pypa/gh-action-pypi-publish:
  permissions: {id-token: write}
  when: "!inputs.password && (!inputs.user || inputs.user == '__token__')"
  why: publishes to PyPI as a trusted publisher
actions/attest: &attest
  - permissions: {id-token: write, attestations: write}
    why: signs and stores an attestation
  - permissions: {artifact-metadata: write}
    when: inputs.push-to-registry == 'true'
    why: records where the artifact is stored
    optional: true
actions/attest-build-provenance: *attest
actions/attest-sbom: *attest
actions/deploy-pages:
  permissions: {id-token: write, pages: write}
  why: deploys to GitHub Pages
sigstore/gh-action-sigstore-python:
  permissions: {id-token: write}
  when: "!inputs.identity-token"
  why: signs with the job's identity
slsa-framework/slsa-github-generator/.github/workflows/generator_generic_slsa3.yml: &slsa
  permissions: {actions: read, contents: write, id-token: write}
  why: asks for it in its own `permissions`
  declared: true
slsa-framework/slsa-github-generator/.github/workflows/builder_go_slsa3.yml: *slsa
slsa-framework/slsa-github-generator/.github/workflows/generator_container_slsa3.yml:
  <<: *slsa
  permissions: {actions: read, id-token: write, packages: write}
slsa-framework/slsa-github-generator/.github/workflows/builder_nodejs_slsa3.yml:
  <<: *slsa
  permissions: {actions: read, contents: read, id-token: write}
determinatesystems/flakehub-push:
  permissions: {id-token: write}
  why: signs in to FlakeHub by OIDC
nuget/login:
  permissions: {id-token: write}
  why: signs in to NuGet as a trusted publisher
rust-lang/crates-io-auth-action:
  permissions: {id-token: write}
  why: signs in to crates.io as a trusted publisher
rubygems/configure-rubygems-credentials:
  permissions: {id-token: write}
  when: "!inputs.api-token"
  why: signs in to RubyGems by OIDC
rubygems/release-gem:
  permissions: {id-token: write}
  when: inputs.setup-trusted-publisher != 'false'
  why: publishes to RubyGems as a trusted publisher
ossf/scorecard-action:
  permissions: {id-token: write}
  when: inputs.publish_results == 'true' && !startsWith(github.event_name, 'pull_request')
  why: signs the results that it publishes
codecov/codecov-action:
  permissions: {id-token: write}
  # These releases ask for a token on a fork's pull request too.
  when: >-
    inputs.use_oidc == 'true' && (!github.event.pull_request.head.repo.fork
    || startsWith(github.action_ref, 'v4') || startsWith(github.action_ref, 'v5.0.')
    || contains(fromJSON('["v5.1.0", "v5.1.1", "v5.4.1", "v5.4.2"]'), github.action_ref))
  why: uploads to Codecov by OIDC

# PyTorch's infrastructure

pytorch/test-infra/.github/workflows/linux_job_v2.yml:
  - permissions: {contents: read}
    why: checks out the repository
  - permissions: {id-token: write}
    when: inputs.gpu-arch-type == 'rocm'
    why: signs in to ECR by OIDC on ROCm
  - permissions: {id-token: write}
    when: inputs.gpu-arch-type == 'xpu'
    why: signs in to ECR by OIDC on XPU
pytorch/test-infra/.github/workflows/linux_job_v3.yml: &declares-a-token
  permissions: {contents: read, id-token: write}
  why: asks for it in its own `permissions`
  declared: true
pytorch/test-infra/.github/workflows/build_wheels_linux.yml: &builds-wheels
  permissions: {contents: read, id-token: write}
  why: asks for it in its own `permissions`
  declared: true
  default-may-do: true
pytorch/test-infra/.github/workflows/build_wheels_macos.yml: *builds-wheels
pytorch/test-infra/.github/workflows/build_wheels_windows.yml: *builds-wheels
pytorch/test-infra/.github/workflows/mobile_job.yml: *declares-a-token
pytorch/test-infra/.github/workflows/upload_benchmark_results.yml: *declares-a-token
pytorch/test-infra/.github/workflows/_claude-code.yml:
  permissions: {contents: read, id-token: write, issues: write, pull-requests: write}
  why: asks for it in its own `permissions`
  declared: true
pytorch/test-infra/.github/workflows/_binary_upload.yml:
  - permissions: {id-token: write}
    when: >-
      inputs.trigger-event == 'schedule'
      || inputs.trigger-event == 'push' && startsWith(github.ref, 'refs/heads/nightly')
    why: uploads nightly wheels to S3 by OIDC
  - permissions: {id-token: write}
    when: >-
      github.event_name == 'push' && startsWith(github.ref, 'refs/tags/v')
      && contains(github.ref, '-rc')
    why: uploads a release candidate's wheels to S3 by OIDC
pytorch/test-infra/.github/actions/cross-repo-ci-relay-callback:
  permissions: {id-token: write}
  why: signs in to the relay by OIDC
pytorch/pytorch/.github/actions/ecr-login: &ecr
  permissions: {id-token: write}
  why: signs in to ECR by OIDC
pytorch/pytorch/.github/actions/setup-rocm: *ecr
pytorch/pytorch/.github/actions/setup-xpu: *ecr

# NVIDIA's infrastructure

rapidsai/shared-workflows/.github/workflows/build-in-devcontainer.yaml: &rapids
  - &rapids-declares
    permissions:
      {actions: read, contents: read, id-token: write, packages: read, pull-requests: read}
    why: asks for it in its own `permissions`
    declared: true
  - permissions: {id-token: write}
    why: assumes an AWS role by OIDC
rapidsai/shared-workflows/.github/workflows/conda-cpp-build.yaml: *rapids
rapidsai/shared-workflows/.github/workflows/conda-cpp-post-build-checks.yaml: *rapids
rapidsai/shared-workflows/.github/workflows/conda-cpp-tests.yaml: *rapids
rapidsai/shared-workflows/.github/workflows/conda-python-build.yaml: *rapids
rapidsai/shared-workflows/.github/workflows/conda-python-tests.yaml: *rapids
rapidsai/shared-workflows/.github/workflows/custom-job.yaml: *rapids
rapidsai/shared-workflows/.github/workflows/wheels-build.yaml: *rapids
rapidsai/shared-workflows/.github/workflows/wheels-test.yaml: *rapids
rapidsai/shared-workflows/.github/workflows/conda-upload-packages.yaml: *rapids-declares
rapidsai/shared-workflows/.github/workflows/wheels-publish.yaml: *rapids-declares
rapidsai/shared-workflows/.github/workflows/changed-files.yaml:
  <<: *rapids-declares
  permissions: {actions: read, contents: read, packages: read, pull-requests: read}
rapidsai/shared-workflows/.github/workflows/publish-api-docs.yaml:
  permissions: {id-token: write}
  why: assumes an AWS role by OIDC
nvidia/security-workflows/.github/workflows/secret-scan-pulse.yml: &asks
  permissions: {id-token: write}
  why: asks for it in its own `permissions`
  declared: true
nvidia/security-workflows/.github/workflows/security-suite.yml: *asks
nvidia-nemo/fw-ci-templates/.github/workflows/_claude_review.yml: *asks

# Images on ghcr.io

docker/login-action:
  signs-in: ghcr.io
  when: startsWith(inputs.registry, 'ghcr.io') || startsWith(inputs.registry, 'https://ghcr.io')
  token: inputs.password
docker/build-push-action:
  permissions: {packages: write}
  when: >-
    inputs.push == 'true' && contains(inputs.tags, 'ghcr.io/')
    || !inputs.push && contains(inputs.outputs, 'push=true') && contains(inputs.outputs, 'ghcr.io/')
  uses-login: ghcr.io
  why: pushes an image to ghcr.io
docker/bake-action:
  permissions: {packages: write}
  when: inputs.push == 'true'
  uses-login: ghcr.io
  optional: true # its file names the registry
  why: may push an image to ghcr.io

# Releases and branches

softprops/action-gh-release: &releases
  permissions: {contents: write}
  token: inputs.token || env.GITHUB_TOKEN || github.token
  why: writes a release
ncipollo/release-action:
  <<: *releases
  token: inputs.token || github.token
release-drafter/release-drafter:
  <<: *releases
  when: inputs.dry-run != 'true' && inputs.disable-releaser != 'true'
svenstaro/upload-release-action:
  <<: *releases
  token: inputs.repo_token || github.token
actions/create-release:
  <<: *releases
  token: env.GITHUB_TOKEN
googleapis/release-please-action:
  - permissions: {contents: write}
    token: inputs.token || github.token
    why: writes a release or its branch
  - permissions: {pull-requests: write}
    token: inputs.token || github.token
    why: opens and labels the release's pull request
peter-evans/create-pull-request:
  - permissions: {contents: write}
    token: inputs.branch-token || inputs.token || github.token
    when: "!inputs.push-to-fork"
    why: pushes a branch
  - permissions: {pull-requests: write}
    token: inputs.token || github.token
    why: opens a pull request
peaceiris/actions-gh-pages:
  permissions: {contents: write}
  token: inputs.github_token
  when: "!inputs.deploy_key"
  why: pushes to the Pages branch
jamesives/github-pages-deploy-action:
  permissions: {contents: write}
  token: inputs.token || github.token
  when: "!inputs.ssh-key && inputs.dry-run != 'true'"
  why: pushes to the Pages branch
ad-m/github-push-action:
  permissions: {contents: write}
  token: inputs.token || inputs.github_token || github.token
  when: inputs.ssh != 'true'
  why: pushes commits
stefanzweifel/git-auto-commit-action: &commits
  permissions: {contents: write}
  when: inputs.skip_push != 'true'
  uses-login: git
  why: pushes a commit
endbug/add-and-commit:
  <<: *commits
  when: inputs.push != 'false' && inputs.dry_run != 'true'

# Issues, pull requests and checks

peter-evans/create-issue-from-file:
  permissions: {issues: write}
  token: inputs.token || github.token
  why: opens an issue
jasonetco/create-an-issue:
  permissions: {issues: write}
  token: env.GITHUB_TOKEN
  why: opens an issue
peter-evans/create-or-update-comment:
  permissions: {issues: write, pull-requests: write}
  any-of: true
  token: inputs.token || github.token
  why: writes a comment
marocchino/sticky-pull-request-comment:
  permissions: {pull-requests: write}
  token: inputs.GITHUB_TOKEN || github.token
  when: github.event.pull_request || inputs.number || inputs.number_force
  why: comments on the pull request
thollander/actions-comment-pull-request:
  permissions: {pull-requests: write}
  token: inputs.github-token || inputs.GITHUB_TOKEN || github.token
  why: comments on the pull request
actions/labeler:
  permissions: {pull-requests: write}
  token: inputs.repo-token || github.token
  why: labels the pull request
actions/stale:
  permissions: {issues: write, pull-requests: write}
  any-of: true
  token: inputs.repo-token || github.token
  when: inputs.debug-only != 'true'
  why: labels and closes what is stale
dessant/lock-threads:
  permissions: {discussions: write, issues: write, pull-requests: write}
  any-of: true
  token: inputs.github-token || github.token
  why: locks closed threads
enricomi/publish-unit-test-result-action:
  - permissions: {checks: write}
    token: inputs.github_token || github.token
    when: inputs.check_run != 'false'
    why: publishes the results as a check
  - permissions: {pull-requests: write}
    token: inputs.github_token || github.token
    when: inputs.comment_mode != 'off'
    optional: true # there may be no pull request
    why: comments on the pull request
dorny/test-reporter:
  permissions: {checks: write}
  token: inputs.token || github.token
  when: inputs.use-actions-summary == 'false' || startsWith(github.action_ref, 'v1')
  why: publishes the results as a check
github/codeql-action/upload-sarif: &code-scanning
  permissions: {security-events: write}
  token: inputs.token || github.token
  # GitHub lets a pull request's run upload with a read-only token.
  when: github.event_name != 'pull_request' && inputs.upload != 'never' && inputs.upload != 'false'
  why: uploads results to code scanning
github/codeql-action/analyze: *code-scanning

# Others

actions/checkout:
  - permissions: {contents: read}
    token: inputs.token || github.token
    when: "!inputs.ssh-key && (!inputs.repository || inputs.repository == github.repository)"
    why: checks out the repository
  - signs-in: git
    token: inputs.ssh-key || inputs.token || github.token
    when: inputs.persist-credentials != 'false'
anthropics/claude-code-action:
  - permissions: {id-token: write}
    when: "!inputs.github_token"
    why: trades the job's identity for its app's token
  - permissions: {id-token: write}
    when: inputs.anthropic_federation_rule_id
    why: signs in to Anthropic's API by OIDC
actions/download-artifact:
  permissions: {actions: read}
  token: inputs.github-token
  when: inputs.run-id
  why: reads another run's artifacts

# Known to need nothing

actions/cache:
actions/cache/restore:
actions/cache/save:
actions/setup-dotnet:
actions/setup-go:
actions/setup-java:
actions/setup-node:
actions/setup-python:
actions/upload-artifact:
actions/upload-artifact/merge:
actions/upload-pages-artifact:
astral-sh/setup-uv:
aws-actions/amazon-ecr-login:
conda-incubator/setup-miniconda:
docker/metadata-action:
docker/setup-buildx-action:
docker/setup-qemu-action:
jimver/cuda-toolkit:
mamba-org/setup-micromamba:
pypa/cibuildwheel:
