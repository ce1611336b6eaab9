"""PyTorch's own pickling forgets gradients and shared memory, copies the data, and insists on the same device."""

import ctypes
from pickle import PickleBuffer
from typing import Any

from tune_magic.packing import rebuild


def reduce_torch(torch: Any, value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        if value.is_leaf and value.grad is not None:
            make, args = value.__reduce_ex__(5)[:2]
            return rebuild.with_gradient, (make, args, value.grad)
    elif isinstance(value, torch.storage.TypedStorage):
        return rebuild.typed_storage, (value._untyped_storage, value.dtype)
    elif isinstance(value, torch.UntypedStorage):
        return rebuild.storage, (_memory_of(value.cpu()), device_of(value))
    return NotImplemented


def device_of(storage: Any) -> str:
    return str(storage.device)


def _memory_of(storage: Any) -> Any:
    if not storage.nbytes():
        return b""
    # Not Tensor.numpy(), which would leave the user's tensor unable to resize.
    memory: Any = (ctypes.c_ubyte * storage.nbytes()).from_address(storage.data_ptr())
    memory.owner = storage
    return PickleBuffer(memory)
