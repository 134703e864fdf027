"""What is known about a model, normalised so that it fits a termination message."""

from typing import Literal

from pydantic import Field

from ullage.api.base import Record
from ullage.api.cache_layers import AttentionKind, AttentionLayers, StateLayers
from ullage.api.model_parts import Encoder, Experts, WeightLayout

FactsSource = Literal["hub", "claim", "folder", "configMap", "file", "catalog"]


class ModelShape(Record):
    """The dimensions that decide memory, from config.json."""

    model_type: str = Field(description="The config's model_type.")
    dtype: str = Field(description="Precision of the checkpoint: bfloat16, float16 or float32.")
    quantization: str | None = Field(None, description="The checkpoint's quantization method.")
    max_context_tokens: int = Field(description="Longest context that vLLM allows the model.")
    yarn_context_tokens: int | None = Field(
        None, description="Replaces maxContextTokens through vLLM 0.29, for a model with YaRN."
    )
    layers: int = Field(description="Decoder layers.")
    hidden_size: int = Field(description="Width of the residual stream.")
    intermediate_size: int = Field(description="Width of the MLP that one token passes.")
    attention_heads: int = Field(description="Query heads.")
    kv_heads: int = Field(description="Key and value heads.")
    head_size: int = Field(description="Elements in one head.")
    vocabulary_size: int = Field(description="Tokens in the vocabulary.")
    tied_embeddings: bool = Field(False, description="Whether the output layer is the embedding.")
    attention_layers: list[AttentionLayers] = Field(description="Layers that cache each token.")
    state_layers: StateLayers | None = Field(None, description="Mamba or linear-attention layers.")
    fp8_cache_by: Literal["modelopt", "compressed-tensors"] | None = Field(
        None, description="The quantization method by which the checkpoint asks for an FP8 cache."
    )
    experts: Experts | None = Field(None, description="Present for a mixture of experts.")
    encoder: Encoder | None = Field(None, description="Present for a multimodal model.")
    weights: WeightLayout | None = Field(None, description="Present when the layout is known.")

    def has_layers(self, kind: AttentionKind) -> bool:
        return any(layers.kind == kind for layers in self.attention_layers)


class ModelFacts(Record):
    source: FactsSource = Field(
        description="Where the facts came from. catalog is the list that ships with Ullage."
    )
    revision: str | None = Field(None, description="The pinned commit on the hub.")
    shape: ModelShape | None = Field(None, description="Absent when Ullage cannot size the model.")
    unsupported: str | None = Field(None, description="Why Ullage cannot size the model.")
    weights_bytes: int | None = Field(
        None, description="One set of weights, at the checkpoint's precision."
    )
    weights_source: Literal["files", "config"] | None = Field(
        None, description="Whether that size was read from the files or derived from the config."
    )
    gated: bool | None = Field(None, description="Whether the hub asks for a token.")
    remote_code: bool | None = Field(
        None, description="True when the model seems to need the Python code in its repository."
    )
    assumptions: list[str] = Field([], description="What Ullage had to assume about the model.")


class FactsReport(Record):
    """The termination message of the Job that reads a model: its facts, or why there are none."""

    facts: ModelFacts | None = Field(None, description="Present when the model was read.")
    reason: str | None = Field(None, description="One CamelCase word, when it was not.")
    message: str | None = Field(None, description="The cause and the fix, when it was not.")
