"""One file per rule."""

from cclmatrix.lint.finding import Rule
from cclmatrix.lint.rules import (
    callee_exceeds_grant,
    default_shared_memory,
    fork_code_with_token,
    invalid_level,
    missing_gpu_devices,
    missing_permission,
    missing_read,
    possible_need,
    rocm_on_v3,
    torch_index_mismatch,
    unguarded_fork,
    unknown_scope,
    unused_id_token,
    unused_matrix_key,
    version_as_number,
)

# The engine reports these two itself.
UNREADABLE_FILE = Rule(
    id="unreadable-file", severity="error", summary="A file cannot be read as a workflow"
)
UNKNOWN_RULE = Rule(
    id="unknown-rule", severity="warning", summary="A comment silences a rule that does not exist"
)

RULES = {
    rule.id: rule
    for rule in (
        missing_permission.RULE,
        callee_exceeds_grant.RULE,
        invalid_level.RULE,
        fork_code_with_token.RULE,
        UNREADABLE_FILE,
        missing_read.RULE,
        possible_need.RULE,
        unguarded_fork.RULE,
        unused_id_token.RULE,
        unknown_scope.RULE,
        missing_gpu_devices.RULE,
        default_shared_memory.RULE,
        torch_index_mismatch.RULE,
        rocm_on_v3.RULE,
        unused_matrix_key.RULE,
        version_as_number.RULE,
        UNKNOWN_RULE,
    )
}
