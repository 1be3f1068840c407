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
slsa-framework/slsa-github-generator/.github/workflows/generator_generic_slsa3.yml: &asks
  permissions: {id-token: write}
  why: asks for it in its own `permissions`
  declared: true
slsa-framework/slsa-github-generator/.github/workflows/generator_container_slsa3.yml: *asks
slsa-framework/slsa-github-generator/.github/workflows/builder_go_slsa3.yml: *asks
slsa-framework/slsa-github-generator/.github/workflows/builder_nodejs_slsa3.yml: *asks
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
  when: inputs.use_oidc == 'true' && !github.event.pull_request.head.repo.fork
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
  permissions: {id-token: write}
  when: >-
    inputs.trigger-event == 'schedule'
    || inputs.trigger-event == 'push' && startsWith(github.ref, 'refs/heads/nightly')
  why: uploads nightly wheels to S3 by OIDC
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
  - *asks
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
rapidsai/shared-workflows/.github/workflows/conda-upload-packages.yaml: *asks
rapidsai/shared-workflows/.github/workflows/wheels-publish.yaml: *asks
rapidsai/shared-workflows/.github/workflows/publish-api-docs.yaml:
  permissions: {id-token: write}
  why: assumes an AWS role by OIDC
nvidia/security-workflows/.github/workflows/secret-scan-pulse.yml: *asks
nvidia/security-workflows/.github/workflows/security-suite.yml: *asks
nvidia-nemo/fw-ci-templates/.github/workflows/_claude_review.yml: *asks

# Others

actions/checkout:
  permissions: {contents: read}
  when: >-
    !inputs.ssh-key && (!inputs.token || inputs.token == github.token)
    && (!inputs.repository || inputs.repository == github.repository)
  why: checks out the repository
anthropics/claude-code-action:
  permissions: {id-token: write}
  when: "!inputs.github_token"
  why: trades the job's identity for its app's token
actions/download-artifact:
  permissions: {actions: read}
  when: inputs.run-id && inputs.github-token && inputs.github-token == github.token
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
