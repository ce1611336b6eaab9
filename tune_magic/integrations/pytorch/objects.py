"""Pickling PyTorch's objects.

Its own pickling forgets gradients, hooks and shared memory, copies the data, and insists on the original device.
"""

import ctypes
import io
import mmap
import operator
import re
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pickle import PickleBuffer
from types import FunctionType
from typing import TYPE_CHECKING, Any

from tune_magic.integrations.pytorch import internals
from tune_magic.registry.objects import ObjectSupport
from tune_magic.registry.state import StateAdapter
from tune_magic.serialization.reducers import attributes, rebuild

if TYPE_CHECKING:
    from tune_magic.serialization.pickler import Pickler


class TorchObjects(ObjectSupport):
    private_state = internals.COMPILED_IN_PLACE

    def array_types(self) -> tuple[type, ...]:
        return (sys.modules["torch"].Tensor,)

    def state_adapter(self, cls: type) -> StateAdapter | None:
        from tune_magic.integrations.pytorch import state

        return state.adapter_for(cls)

    def reduce_function(self, function: FunctionType) -> Any:
        return internals.reduce_compiled(function)

    def reduce(self, value: Any, pickler: "Pickler") -> Any:
        torch, kind = sys.modules["torch"], type(value)
        for table in internals.hook_tables(torch, value):
            pickler.set_reducer(table, _hooks_without_numbers if pickler.for_digest else _reduce_hook_table)
        if issubclass(kind, torch.Tensor):
            return _reduce_tensor(value)
        if kind.__module__ == "torch.storage":
            return _reduce_storage(torch, value, pickler)
        if value is torch.default_generator:
            return rebuild.global_generator, ("torch",)
        if pickler.for_digest and kind is torch.utils.hooks.RemovableHandle:  # Leave out its serial number.
            return kind, (value.hooks_dict_ref(),)
        if isinstance(value, torch.jit.ScriptModule | torch.jit.ScriptFunction):
            return _reduce_script(torch, value, pickler.for_digest)
        return internals.reduce_compiler(value)

    def reduce_for_export(self, value: Any, pickler: Any) -> Any:
        torch = sys.modules["torch"]
        is_script = isinstance(value, torch.jit.ScriptModule | torch.jit.ScriptFunction)
        return _reduce_script(torch, value, for_digest=False) if is_script else None

    def prepare_for_export(self, model: Any) -> str | None:
        """Keras has an argument for the mode, and ignores this one."""
        is_keras = any(base.__module__.startswith("keras.") for base in type(model).__mro__)
        if is_keras or not (isinstance(model, sys.modules["torch"].nn.Module) and model.training):
            return None
        model.eval()
        return "It is in eval mode."


def _reduce_tensor(tensor: Any) -> Any:
    hooks, is_marked = internals.tensor_hooks(tensor), internals.is_marked(tensor)
    has_gradient = tensor.is_leaf and tensor.grad is not None
    if not (hooks or has_gradient or is_marked):
        return NotImplemented
    with ExitStack() as meanwhile:
        if is_marked:
            meanwhile.enter_context(internals.unmarked(tensor))
        if hooks:  # PyTorch would warn that it leaves the hooks out.
            meanwhile.enter_context(warnings.catch_warnings(action="ignore"))
        reduced = tensor.__reduce_ex__(5)
    if has_gradient:
        reduced = with_gradient, (*reduced[:2], tensor.grad)
    return attributes.rebuild_with(reduced, set_hooks, hooks) if hooks else reduced


def with_gradient(make: Callable[..., Any], args: tuple[Any, ...], gradient: Any) -> Any:
    tensor = make(*args)
    tensor.grad = gradient
    return tensor


def set_hooks(tensor: Any, hooks: dict[str, Any]) -> None:
    for name, table in hooks.items():
        setattr(tensor, name, table)


def _reduce_hook_table(table: Any) -> Any:
    return internals.hook_table, (max(table),), None, None, iter(table.items())


def _hooks_without_numbers(table: Any) -> Any:
    return internals.hook_table, (list(table.values()),)


def _reduce_storage(torch: Any, value: Any, pickler: "Pickler") -> Any:
    if isinstance(value, torch.storage.TypedStorage):
        return internals.reduce_typed_storage(value)
    if not isinstance(value, torch.UntypedStorage):
        return NotImplemented
    # `torch.from_numpy` and `Tensor.numpy` make a tensor share its memory with an array.
    views, size = pickler.views if value.device.type == "cpu" else None, value.nbytes()
    if views and size and (shared := views.locate(value, value.data_ptr(), size)):
        return storage_view, (*shared, size)
    return storage, (PickleBuffer(memory_of(value.cpu())) if value.nbytes() else b"", device_of(value))


def device_of(storage: Any) -> str:
    return str(storage.device)


def memory_of(storage: Any) -> Any:
    if not storage.nbytes():
        return bytearray()
    # Not Tensor.numpy(), which would leave the user's tensor unable to resize.
    memory: Any = (ctypes.c_ubyte * storage.nbytes()).from_address(storage.data_ptr())
    memory.owner = storage
    return memory


def storage(data: Any, device: str) -> Any:
    """A tensor's memory: on its own device if this machine has it, and otherwise on the CPU."""
    import torch

    if not len(data):
        memory = torch.UntypedStorage(0)
    else:
        flat = torch.frombuffer(data, dtype=torch.uint8)
        # A mapped file is shared between processes. Anything smaller goes in memory that PyTorch can resize.
        memory = (flat if isinstance(data, mmap.mmap) else flat.clone()).untyped_storage()
    return memory.to(device=available_device(device))


def available_device(name: str) -> Any:
    """The device with this name if this machine has it, or else another of its kind, or else the CPU."""
    torch = sys.modules["torch"]
    target = torch.device(name)
    backend = getattr(torch, target.type, None)
    if target.type == "cpu" or backend is None or not backend.is_available():
        return torch.device("cpu")
    return target if (target.index or 0) < backend.device_count() else torch.device(target.type, 0)


def storage_view(region: Any, offset: int, size: int) -> Any:
    """A tensor's memory that is part of an array of bytes."""
    import torch

    return torch.from_numpy(region[offset : offset + size]).untyped_storage()


def _reduce_script(torch: Any, value: Any, for_digest: bool) -> Any:
    """For a TorchScript module or function."""
    is_module = isinstance(value, torch.jit.ScriptModule)
    tensors = dict([*value.named_parameters(), *value.named_buffers()]) if is_module else {}
    if for_digest:  # The saved form has serial numbers and file names in it.
        graph = re.sub(r"___torch_mangle_\d+\.| #.*", "", str(value.inlined_graph))
        return script, (graph, tensors, is_module and value.training)
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated.
        torch.jit.save(value, file)
    return script, (file.getvalue(), tensors)


def script(data: bytes, tensors: dict[str, Any]) -> Any:
    """Loads TorchScript. Its tensors are pickled apart from it, so that they stay the ones that an optimizer holds."""
    import torch

    with warnings.catch_warnings(action="ignore"):
        module = torch.jit.load(io.BytesIO(data), map_location=None if torch.cuda.is_available() else "cpu")
    for name, tensor in tensors.items():
        *parents, last = name.split(".")
        setattr(operator.attrgetter(".".join(parents))(module) if parents else module, last, tensor)
    return module
