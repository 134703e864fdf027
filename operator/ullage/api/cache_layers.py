"""What a model's layers keep for each request."""

from typing import Literal

from pydantic import Field

from ullage.api.base import Record

AttentionKind = Literal["full", "sliding", "chunked", "latent", "indexer", "blockIndexer"]
StateKind = Literal["mamba1", "mamba2", "deltaNet", "kda", "convolution"]


class AttentionLayers(Record):
    """Layers that keep the same record for each token that they attend to."""

    kind: AttentionKind = Field(description="latent is MLA, and indexers pick what is read.")
    count: int = Field(description="Layers that have a cache of their own.")
    kv_heads: int = Field(description="Heads in the cache, which tensor parallelism splits.")
    head_elements: int = Field(description="Elements of one head and token: key and value.")
    window_tokens: int | None = Field(None, description="The sliding window, or the chunk.")


class StateLayers(Record):
    """Layers that keep a state of one size, however long the request is."""

    kind: StateKind = Field(description="The mixer.")
    count: int = Field(description="Layers with this mixer.")
    heads: int = Field(description="A tensor-parallel size must divide this.")
    convolution_elements: int = Field(description="Recent inputs of the convolution.")
    shared_elements: int = Field(0, description="Further ones, of which every GPU has a copy.")
    recurrent_elements: int = Field(description="The recurrent state.")
    recurrent_dtype: str | None = Field(None, description="Its precision, if not the model's.")
