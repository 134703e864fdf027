"""Parts of a model beside its attention: experts, encoders, and where the weights lie."""

from pydantic import Field

from ullage.api.base import Record


class Experts(Record):
    count: int = Field(description="Routed experts in one layer.")
    active: int = Field(description="Routed experts that one token passes in one layer.")
    width: int = Field(description="Intermediate size of one routed expert.")
    shared_width: int = Field(0, description="Intermediate size of the shared experts together.")
    dense_width: int = Field(0, description="Intermediate size of the layers without experts.")
    layers: int = Field(description="Layers that have experts.")


class Encoder(Record):
    """The vision or audio encoder that costs most when vLLM profiles its largest item."""

    modality: str = Field(description="What the largest item is: image, video or audio.")
    layers: int = Field(description="Transformer layers of the encoder.")
    hidden_size: int = Field(description="Width of the encoder's residual stream.")
    intermediate_size: int = Field(description="Width of the encoder's MLP.")
    attention_heads: int = Field(description="Heads of the encoder's attention.")
    item_patches: int = Field(description="Positions that the largest item takes in the encoder.")
    item_tokens: int = Field(description="Tokens that the largest item becomes in the decoder.")
    parameters: int = Field(description="Parameters of all encoders, with their projectors.")


class WeightPart(Record):
    parameters: int = Field(0, description="Parameters in this part of the whole model.")
    size_bytes: int = Field(0, description="Their size with scales; 16 bits unless quantised.")


class WeightLayout(Record):
    """Every weight that vLLM loads is in exactly one part."""

    embedding: WeightPart = Field(description="Input tables, of which a step reads a few rows.")
    head: WeightPart = Field(description="The output layer. Empty when it is the embedding.")
    routed: WeightPart = Field(description="Routed experts.")
    key_value: WeightPart = Field(description="Key and value projections, split by KV head.")
    split: WeightPart = Field(description="The other matrices that tensor parallelism splits.")
    repeated: WeightPart = Field(description="Routers, norms and matrices that every GPU holds.")
    encoders: WeightPart = Field(
        alias="towers", description="The split matrices of vision and audio encoders."
    )
    encoders_repeated: WeightPart = Field(
        alias="towersRepeated", description="The rest of the encoders, on every GPU."
    )
    rotary_elements: int = Field(0, description="Position tables that every GPU computes.")
    absorbed_elements: int = Field(0, description="MLA's unquantised copy of some weights.")
    number_format: str | None = Field(
        None, description="Of most quantised weights: fp8, mxfp8, int8, int4, nvfp4 or mxfp4."
    )
    scale_groups: int | None = Field(
        None, description="No group of scales may be cut, so the GPU count must divide this."
    )
    expert_blocks: int | None = Field(
        None, description="The same for the FP8 blocks of experts, through vLLM 0.28."
    )
