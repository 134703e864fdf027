"""A set of interchangeable GPUs."""

from pydantic import Field

from ullage.api.base import Record


class GpuPool(Record):
    product: str = Field(description="The GPU, as its nodes name it.")
    resource_name: str = Field(description="The extended resource that pods ask for.")
    memory_bytes: int = Field(description="What a pod may use on one GPU, as CUDA sees it.")
    device_memory_bytes: int = Field(description="The whole device, as CUDA sees it.")
    shared: bool = Field(False, description="Whether other pods use the same device.")
    sliced: bool = Field(False, description="Whether the device is a MIG slice of a card.")
    max_gpus: int = Field(description="Most GPUs that one pod can use together.")
    compute_capability: str | None = Field(None, description="CUDA compute capability.")
    bandwidth_bytes_per_second: int | None = Field(
        None, description="Memory bandwidth that a pod can count on, where it is known."
    )
    unified_memory: bool = Field(False, description="Whether the GPU uses the host's memory.")
    basis: str | None = Field(None, description="Where the memory figure came from.")
    node_labels: dict[str, str] = Field({}, description="Labels that pin pods to this pool.")

    @property
    def is_amd(self) -> bool:
        return self.resource_name.startswith("amd.com/")

    @property
    def whole_cards(self) -> bool:
        """Only whole cards can work together in tensor parallelism."""
        return not (self.shared or self.sliced)

    def capability_is_below(self, least: float) -> bool:
        """An unknown capability gets the benefit of the doubt."""
        return self.compute_capability is not None and float(self.compute_capability) < least
