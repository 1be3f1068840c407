"""The rules, in one file for each topic."""

from cclmatrix.lint.rule import LintRule
from cclmatrix.lint.rules import blocks, containers, forks, grants, toolkits, values

# The engine reports these two itself.
UNREADABLE_FILE = LintRule(
    id="unreadable-file", severity="error", summary="A file cannot be read as a workflow"
)
UNKNOWN_RULE = LintRule(
    id="unknown-rule", severity="warning", summary="A comment silences a rule that does not exist"
)

RULES = {
    rule.id: rule
    for rule in (
        grants.MISSING_PERMISSION,
        grants.CALLEE_EXCEEDS_GRANT,
        blocks.INVALID_LEVEL,
        forks.FORK_CODE_WITH_TOKEN,
        UNREADABLE_FILE,
        grants.MISSING_READ,
        grants.POSSIBLE_NEED,
        forks.UNGUARDED_FORK,
        blocks.UNUSED_ID_TOKEN,
        blocks.UNKNOWN_SCOPE,
        containers.MISSING_GPU_DEVICES,
        containers.DEFAULT_SHARED_MEMORY,
        toolkits.TORCH_INDEX_MISMATCH,
        toolkits.CUDA_TORCH_ON_CPU,
        toolkits.ROCM_ON_V3,
        values.UNUSED_MATRIX_KEY,
        values.VERSION_AS_NUMBER,
        UNKNOWN_RULE,
    )
}
