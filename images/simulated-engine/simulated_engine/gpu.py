"""One simulated GPU with PyTorch's allocator: it counts bytes, and refuses what is not there."""

from collections.abc import Iterator
from contextlib import contextmanager

from simulated_engine.settings import GIB, Settings

_CONTEXT_BYTES = GIB // 4


class OutOfMemory(Exception):
    """The message is PyTorch's."""


class Gpu:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.total_bytes = settings.gpu_memory_bytes
        self._non_torch_bytes = _CONTEXT_BYTES
        self._allocated_bytes = 0
        self._stranded_bytes = 0
        """Freed, but in pieces that can be neither used again nor given back."""

    @property
    def used_bytes(self) -> int:
        """By this process."""
        return self._non_torch_bytes + self._allocated_bytes + self._stranded_bytes

    @property
    def free_bytes(self) -> int:
        return max(0, self.total_bytes - self._settings.other_process_bytes - self.used_bytes)

    def allocate(self, size_bytes: int, tensors: int = 1) -> None:
        each_bytes, rest_bytes = divmod(size_bytes, tensors)
        for index in range(tensors):
            self._allocated_bytes += self._checked(each_bytes + (index < rest_bytes))

    def allocate_outside_torch(self, size_bytes: int) -> None:
        self._non_torch_bytes += self._checked(size_bytes)

    @contextmanager
    def scratch(self, size_bytes: int, *, odd_shape: bool = False) -> Iterator[None]:
        """Tensors of ever new shapes split the segments that they leave, unless these can grow."""
        self.allocate(size_bytes)
        try:
            yield
        finally:
            self._allocated_bytes -= size_bytes
        if odd_shape and not self._settings.expandable_segments:
            most_bytes = self._settings.fragmentation_bytes
            self._stranded_bytes = min(most_bytes, self._stranded_bytes + size_bytes)

    def _checked(self, size_bytes: int) -> int:
        if size_bytes <= self.free_bytes:
            return size_bytes
        other_bytes = self._settings.other_process_bytes
        other = f"Process 4242 has {_size(other_bytes)} memory in use. " if other_bytes else ""
        raise OutOfMemory(
            f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {_size(size_bytes)}. "
            f"GPU 0 has a total capacity of {_size(self.total_bytes)} of which "
            f"{_size(self.free_bytes)} is free. {other}Including non-PyTorch memory, this process "
            f"has {_size(self.used_bytes)} memory in use. Of the allocated memory "
            f"{_size(self._allocated_bytes)} is allocated by PyTorch, and "
            f"{_size(self._stranded_bytes)} is reserved by PyTorch but unallocated. If reserved "
            f"but unallocated memory is large try setting {self._settings.allocator_variables[0]}"
            "=expandable_segments:True to avoid fragmentation."
        )


def _size(size_bytes: int) -> str:
    for unit, unit_bytes in (("GiB", GIB), ("MiB", 2**20), ("KiB", 2**10)):
        if size_bytes > unit_bytes:
            return f"{size_bytes / unit_bytes:.2f} {unit}"
    return f"{size_bytes} bytes"
