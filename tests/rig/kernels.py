"""Runs torch's CUDA operators on the CPU, in the order of their stream.

This works because the rig's device memory is host memory. As on a GPU, an operator returns once
it is queued, and the host waits only where it needs a value. torch loads this module by itself,
as a backend extension, so a program needs no change to run on the rig.
"""

import ctypes
import functools
import itertools
import warnings
from contextlib import suppress

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

# These launch no kernel, so torch's own code for them works.
_MEMORY_OPERATORS = {
    *("empty", "empty_strided", "resize_", "set_", "is_set_to", "zero_", "record_stream"),
    *("_local_scalar_dense", "_efficientzerotensor", "is_pinned", "_pin_memory"),
}
# The host needs their result. Random numbers wait too, or they would be drawn twice.
_WAITING_TAGS = {
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.nondeterministic_seeded,
}
_CPU = torch.device("cpu")

_runtime = ctypes.CDLL("libcudart.so.13")
_runtime.rigStreamIsFree.restype = ctypes.c_bool
_library = torch.library.Library("aten", "IMPL")
_tickets = itertools.count()
_queued = {}


def register():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is overridden
        for name in torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"):
            namespace, _, operator = name.partition("::")
            if namespace == "aten" and _launches_kernel(operator):
                _library.impl(operator, functools.partial(_launch, operator), "CUDA")
        _library.impl("copy_", _copy, "CUDA")
    # These have no counterpart on the CPU. Without them torch uses its plain operators.
    torch.backends.cudnn.enabled = False
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)


def _launches_kernel(operator):
    name, _, overload = operator.partition(".")
    returns = torch._C._get_schema(f"aten::{name}", overload).returns
    is_view = any(each.alias_info and not each.alias_info.is_write for each in returns)
    return not is_view and name not in _MEMORY_OPERATORS


def _copy(target, source, non_blocking=False):
    """Only a copy that converts or gathers on one device is a kernel. The rest are memcpy."""
    is_plain = target.is_contiguous() and _layout(target) == _layout(source)
    if target.device == source.device and not is_plain:
        return _launch("copy_", target, source)
    # torch has one function for every device, which the CPU's key still leads to.
    keys = torch.DispatchKeySet(torch.DispatchKey.CPU)
    return torch.ops.aten.copy_.default.redispatch(keys, target, source, non_blocking)


def _layout(tensor):
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()


def _launch(operator, *args, **kwargs):
    with torch._C.DisableTorchFunction():
        kernel = _Kernel(operator, args, kwargs)
        stream = torch.cuda.current_stream(kernel.device)
        place = (kernel.device.index, ctypes.c_void_p(stream.cuda_stream))
        if _runtime.rigStreamIsFree(*place):
            return kernel.run_now()
        if not kernel.holds_the_host:
            # The inputs are not ready. If what they hold now is refused, as an index may be, wait.
            with suppress(RuntimeError, IndexError):
                outputs = kernel.make_outputs()
                _queued[ticket := next(_tickets)] = kernel
                _runtime.rigSubmit(*place, _run_queued, ctypes.c_long(ticket))
                return outputs
        stream.synchronize()
        return kernel.run_now()


@ctypes.CFUNCTYPE(None, ctypes.c_long, ctypes.c_bool)
def _run_queued(ticket, is_last_time):
    """Called by the stream's own thread."""
    kernel = _queued.pop(ticket) if is_last_time else _queued[ticket]
    with torch.inference_mode():  # in which a tensor of either mode may be written
        kernel.run_later()


class _Kernel:
    """One call of an operator, on CPU tensors that share the memory of its CUDA tensors."""

    def __init__(self, operator, args, kwargs):
        name, _, overload = operator.partition(".")
        packet = getattr(torch.ops.aten, name)
        exact = getattr(packet, overload or "default")
        self.holds_the_host = not _WAITING_TAGS.isdisjoint(exact.tags)
        # In `tensor * 2`, torch hands us the number again where the overload takes a tensor.
        takes_number = any(
            isinstance(parameter.type, torch.TensorType) and not isinstance(value, torch.Tensor)
            for parameter, value in zip(exact._schema.arguments, args, strict=False)
        )
        self._function = packet if takes_number else exact
        self._arguments, self._structure = tree_flatten((args, kwargs))
        self.device = _device_of(self._arguments)
        self._on_host = [_on_host(argument) for argument in self._arguments]
        self._targets = []

    def run_now(self):
        result = self._call(self._on_host)
        outputs = self._outputs_for(result, self._on_host)
        self._store(result)
        return outputs

    def make_outputs(self):
        """Learn the shapes of the outputs from a run on copies."""
        copies = [each.clone() if torch.is_tensor(each) else each for each in self._on_host]
        outputs = self._outputs_for(self._call(copies), copies)
        self._arguments = None  # a queued kernel does not keep its tensors from being freed
        return outputs

    def run_later(self):
        self._store(self._call(self._on_host))

    def _call(self, arguments):
        args, kwargs = tree_unflatten(arguments, self._structure)
        return self._function(*args, **kwargs)

    def _outputs_for(self, result, given):
        originals = dict(zip(map(id, given), self._arguments, strict=True))

        def on_device(value):
            if not torch.is_tensor(value):
                return value
            if (output := originals.get(id(value))) is None:
                output = torch.empty_like(value, device=self.device)
            elif output.shape != value.shape:  # an empty `out` argument
                output.resize_(value.shape)
            self._targets.append(_on_host(output))
            return output

        return tree_map(on_device, result)

    def _store(self, result):
        tensors = filter(torch.is_tensor, tree_leaves(result))
        for target, value in zip(self._targets, tensors, strict=True):
            if target.data_ptr() != value.data_ptr():
                target.copy_(value)


def _device_of(arguments):
    # A CPU tensor may be a scalar or an index, so only the GPUs are compared.
    devices = (each.device if torch.is_tensor(each) else each for each in arguments)
    gpus = {each for each in devices if isinstance(each, torch.device) and each.type == "cuda"}
    indexes = {torch.cuda.current_device() if gpu.index is None else gpu.index for gpu in gpus}
    if len(indexes) > 1:
        raise RuntimeError(f"Expected all tensors to be on the same device, but found {gpus}")
    return torch.device("cuda", indexes.pop())


def _on_host(value):
    if isinstance(value, torch.device):
        return _CPU
    if isinstance(value, torch.Generator):
        return None
    if not (torch.is_tensor(value) and value.is_cuda):
        return value
    if not value.numel():
        return torch.empty(value.shape, dtype=value.dtype)
    memory = value.untyped_storage()
    shared = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), _CPU, memory.nbytes())
    alias = torch.empty(0, dtype=value.dtype)
    alias.set_(shared, value.storage_offset(), value.shape, value.stride())
    torch._C._set_conj(alias, value.is_conj())
    torch._C._set_neg(alias, value.is_neg())
    return alias
