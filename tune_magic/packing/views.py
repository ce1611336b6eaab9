"""NumPy arrays that share memory. Pickle would part them, and `params -= step` would stop moving `weights`."""

from collections import defaultdict
from typing import Any

from tune_magic.packing import rebuild

_CHEAP_ROOT = 64 << 20


class Views:
    """Watches the arrays of one pickling. If `settle` then finds overlaps, the pickling must be done again."""

    def __init__(self) -> None:
        self._shared: dict[int, Any] = {}
        self._private: dict[int, Any] = {}
        self._seen: dict[int, list[Any]] = defaultdict(list)

    def reduce(self, array: Any) -> Any:
        root = _root(array)
        if not root.flags.forc or root.dtype.hasobject or not array.size or id(root) in self._private:
            return NotImplemented
        self._seen[id(root)].append(array)
        # Strides decide the order of sums, so keeping them keeps results the same to the last bit.
        strided = not array.flags.forc and root.nbytes <= max(_CHEAP_ROOT, 8 * array.nbytes)
        if root is array or not (strided or id(root) in self._shared):
            return NotImplemented
        offset = array.ctypes.data - root.ctypes.data
        return rebuild.array_view, (root, offset, array.shape, array.strides, array.dtype, array.flags.writeable)

    def keep_apart(self, reduced: Any, array_type: type) -> None:
        """Never join the arrays in `reduced`. pandas copies on write, and would not know that they were joined."""
        if isinstance(reduced, array_type):
            root = _root(reduced)
            self._private[id(root)] = root
        elif isinstance(reduced, tuple | list | dict):
            for item in reduced.values() if isinstance(reduced, dict) else reduced:
                self.keep_apart(item, array_type)

    def settle(self) -> bool:
        """Whether the pickling that has just ended kept every overlap."""
        seen, self._seen = self._seen, defaultdict(list)
        found = {
            key: _root(arrays[0])
            for key, arrays in seen.items()
            if len(arrays) > 1 and key not in self._shared and key not in self._private and _overlap(arrays)
        }
        self._shared.update(found)
        return not found


def _root(array: Any) -> Any:
    while type(array.base) is type(array):
        array = array.base
    return array


def _overlap(arrays: list[Any]) -> bool:
    from numpy.lib.array_utils import byte_bounds

    reach = 0
    for low, high in sorted(map(byte_bounds, arrays)):
        if low < reach:
            return True
        reach = high
    return False
