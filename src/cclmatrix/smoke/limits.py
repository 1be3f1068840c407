"""What backends are known not to support, and what they are known to get wrong.

Anything that is not in these two tables and goes wrong is a failure. docs/verification.md says
which backends have run. The rows of the others are read from torch's source.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from cclmatrix.ranks.spec import Setup
from cclmatrix.smoke.cases import (
    BITWISE_OPS,
    FLOAT8,
    NEEDS_A_PEER,
    OBJECT_OPERATIONS,
    POINT_TO_POINT,
    REDUCTIONS,
    TRANSFERS,
    Case,
    group_members,
)


@dataclass(frozen=True, kw_only=True)
class Platform:
    backend: str
    device: str
    ranks: int
    torch: tuple[int, int]
    lacks: Collection[str] = ()  # "float8" (on an older NVIDIA GPU), "numpy"
    process_group: str | None = None  # torch has two for NCCL: "nccl" and "nccl2"

    @classmethod
    def of(
        cls, setup: Setup, lacks: Collection[str] = (), process_group: str | None = None
    ) -> Platform:
        return cls(
            backend=setup.backend,
            device=setup.device,
            ranks=setup.ranks,
            torch=setup.environment.torch_release,
            lacks=lacks,
            process_group=process_group,
        )


@dataclass(frozen=True)
class Limit:
    """Applies to a case when every condition that it states holds."""

    reason: str
    backends: Collection[str] | None = None
    devices: Collection[str] | None = None
    operations: Collection[str] | None = None
    dtypes: Collection[str] | None = None
    reduce_ops: Collection[str] | None = None
    size: str | None = None
    layout: str | None = None
    mode: str | None = None
    process_groups: Collection[str] | None = None
    without: str | None = None  # what the platform lacks
    before_torch: tuple[int, int] | None = None
    # For what only some releases lack: the case is tried, and is unsupported if it raises this.
    # A known fault that states this excuses only the fault whose message holds it.
    error: str | None = None

    def holds_on(self, platform: Platform) -> bool:
        return (
            (self.backends is None or platform.backend in self.backends)
            and (self.devices is None or platform.device in self.devices)
            and (self.process_groups is None or platform.process_group in self.process_groups)
            and (self.without is None or self.without in platform.lacks)
            and (self.before_torch is None or platform.torch < self.before_torch)
        )

    def covers(self, case: Case) -> bool:
        return (
            (self.operations is None or case.operation in self.operations)
            and (self.dtypes is None or case.dtype in self.dtypes)
            and (self.reduce_ops is None or case.reduce_op in self.reduce_ops)
            and self.size in (None, case.size)
            and self.layout in (None, case.layout)
            and self.mode in (None, case.mode)
        )


ONLY_THE_STREAM_WAITED = "wait() blocked the stream but not the host"

_GLOO = ("gloo",)
_GPU_LIBRARIES = ("nccl", "rccl", "xccl")
_GPUS = ("cuda", "xpu")
_COLLECTIVES = (*REDUCTIONS, *TRANSFERS)
_INTEGERS = ("int8", "uint8", "int16", "int32", "int64")
_COMPLEX = ("complex64",)
_GATHERS = ("gather", "gather_single")

# fmt: off
UNSUPPORTED = (
    Limit("gather_single came with torch 2.14", operations=["gather_single"], before_torch=(2, 14)),
    Limit("the backend lacks gather_single", ["gloo", "xccl"], operations=["gather_single"],
          error="does not support gather_single"),
    Limit("torch needs NumPy to receive objects", operations=OBJECT_OPERATIONS, without="numpy"),

    Limit("Gloo's collectives lack int16", _GLOO, operations=_COLLECTIVES, dtypes=["int16"]),
    Limit("Gloo's collectives lack float8, apart from broadcast",
          _GLOO, operations=set(_COLLECTIVES) - {"broadcast"}, dtypes=FLOAT8),
    Limit("Gloo cannot broadcast float8 on a GPU", _GLOO, _GPUS, ["broadcast"], dtypes=FLOAT8),
    Limit("this torch's Gloo cannot broadcast float8", _GLOO, operations=["broadcast"],
          dtypes=FLOAT8, before_torch=(2, 16), error="Invalid scalar type"),
    Limit("Gloo lacks PREMUL_SUM", _GLOO, reduce_ops=["premul_sum"]),
    Limit("Gloo lacks AVG on integers", _GLOO, dtypes=_INTEGERS, reduce_ops=["avg"]),
    Limit("Gloo cannot gather complex tensors", _GLOO, operations=_GATHERS, dtypes=_COMPLEX),
    Limit("Gloo needs a list of equal sizes",
          _GLOO, operations=["all_gather", "all_to_all"], size="uneven"),
    Limit("Gloo needs contiguous tensors here", _GLOO, layout="strided",
          operations=("all_to_all_single", "gather_single", *POINT_TO_POINT)),
    Limit("Gloo cannot receive an empty tensor from any source",
          _GLOO, operations=["recv_any_source"], size="empty"),
    Limit("Gloo does this on the CPU only", _GLOO, _GPUS,
          operations=("all_reduce_coalesced", "all_gather_coalesced", *POINT_TO_POINT)),
    Limit("this torch's Gloo lacks AVG", _GLOO, reduce_ops=["avg"],
          before_torch=(2, 13), error="Cannot use ReduceOp.AVG"),
    Limit("this torch's Gloo lacks reduce_scatter on a list", _GLOO, operations=["reduce_scatter"],
          before_torch=(2, 13), error="does not support reduce_scatter"),
    Limit("this torch's Gloo lacks all_to_all on a list", _GLOO, operations=["all_to_all"],
          before_torch=(2, 13), error="does not support alltoall"),
    Limit("this torch's Gloo lacks complex tensors here", _GLOO, dtypes=_COMPLEX,
          operations=["broadcast", "reduce", "reduce_scatter", "reduce_scatter_single"],
          before_torch=(2, 13), error="Invalid scalar type"),

    Limit("the library lacks int16", _GPU_LIBRARIES, dtypes=["int16"]),
    Limit("the library lacks bitwise reductions", _GPU_LIBRARIES, reduce_ops=BITWISE_OPS),
    Limit("the library needs contiguous tensors", _GPU_LIBRARIES, layout="strided"),
    Limit("the library has no tags and no any-source receive",
          _GPU_LIBRARIES, operations=["recv_any_source", "recv_by_tag"]),
    Limit("torch lacks all_gather_coalesced for this library",
          _GPU_LIBRARIES, operations=["all_gather_coalesced"]),
    Limit("torch passes no complex tensor to the library here", _GPU_LIBRARIES, dtypes=_COMPLEX,
          operations=("reduce_scatter", "reduce_scatter_single", *_GATHERS)),
    Limit("float8 needs compute capability 9.0", ["nccl"], dtypes=FLOAT8, without="float8"),
    Limit("this torch's NCCL cannot reduce float8", ["nccl"], operations=REDUCTIONS, dtypes=FLOAT8,
          before_torch=(2, 13), error="Float8"),
    Limit("this torch lacks PREMUL_SUM for bfloat16", ["nccl", "rccl"], dtypes=["bfloat16"],
          reduce_ops=["premul_sum"], before_torch=(2, 14), error="PreMulSum Data type must be"),
    Limit("AMD GPUs differ in their float8 formats", ["rccl"], dtypes=FLOAT8),
    Limit("XCCL cannot reduce float8", ["xccl"], operations=REDUCTIONS, dtypes=FLOAT8),
    Limit("XCCL's PREMUL_SUM depends on the build", ["xccl"], reduce_ops=["premul_sum"]),
)

KNOWN_FAULTS = (
    Limit("Gloo treats a strided view as contiguous", _GLOO, layout="strided",
          operations=["all_reduce", "reduce", "reduce_scatter", "broadcast", "scatter"]),
    Limit("Gloo treats a strided view as contiguous", _GLOO, layout="strided",
          operations=["gather"], before_torch=(2, 9)),
    Limit("Gloo's SUM of bools leaves bytes above 1", _GLOO, dtypes=["bool"], reduce_ops=["sum"]),
    Limit("this torch's Gloo sums in a reduce-scatter, whatever the op",
          _GLOO, operations=["reduce_scatter", "reduce_scatter_single"],
          reduce_ops=("avg", "product", "min", "max", *BITWISE_OPS), before_torch=(2, 9)),
    Limit("this torch passes the factor of a bfloat16 PREMUL_SUM as a float32, which gives zeros",
          ["nccl", "rccl"], dtypes=["bfloat16"], reduce_ops=["premul_sum"], before_torch=(2, 14)),
    Limit("nccl2's asynchronous barrier does not block the host, though torch's docs say it does",
          process_groups=["nccl2"], operations=["barrier"], mode="async",
          error=ONLY_THE_STREAM_WAITED),
)
# fmt: on


class KnownLimits:
    """The rows of both tables that hold on one platform."""

    def __init__(self, platform: Platform) -> None:
        self._platform = platform
        self._unsupported = [limit for limit in UNSUPPORTED if limit.holds_on(platform)]
        self._known_faults = [limit for limit in KNOWN_FAULTS if limit.holds_on(platform)]

    def reason_not_to_try(self, case: Case) -> str | None:
        if case.operation == "monitored_barrier" and self._platform.backend != "gloo":
            return "torch offers monitored_barrier for Gloo only"
        if case.operation in NEEDS_A_PEER:
            largest = group_members(case.group, self._platform.ranks)[0]
            if len(largest) < 2:
                return "a send needs a group of two ranks"
        certain = (limit for limit in self._unsupported if not limit.error)
        return next((limit.reason for limit in certain if limit.covers(case)), None)

    def reason_for_error(self, case: Case, error: Exception) -> str | None:
        raised = (limit for limit in self._unsupported if limit.error and limit.error in str(error))
        return next((limit.reason for limit in raised if limit.covers(case)), None)

    def known_fault(self, case: Case, message: str) -> str | None:
        alike = (limit for limit in self._known_faults if (limit.error or "") in message)
        return next((limit.reason for limit in alike if limit.covers(case)), None)
