"""Every matrix that vLLM builds for a decoder. Layers that it skips, such as MTP, are left out."""

from collections.abc import Iterator

from ullage.api.facts import AttentionLayers, ModelShape, WeightLayout
from ullage.api.units import divide_up
from ullage.models.families import LAYOUTS, Layout, family_name
from ullage.models.layer_kinds import LayerKind
from ullage.models.matrices import Matrix, Part, sum_matrices, vectors
from ullage.models.mlp import Mlp
from ullage.models.module_names import UnreadableQuantization
from ullage.models.positions import rotary_elements
from ullage.models.quantization import read_schemes
from ullage.models.settings import MOST_WIDTH, InvalidConfig, MissingSetting, Settings

_MOST_PARAMETERS = 10**14


def weight_layout(
    config: Settings, shape: ModelShape, kinds: list[LayerKind], mlp: Mlp, encoders: list[Matrix]
) -> WeightLayout | None:
    """None for a family or a quantization that is not known, or a config that omits a size."""
    layout, attention = LAYOUTS.get(family_name(shape.model_type)), shape.attention_layers
    if layout is None or len({layers.kind for layers in attention}) < len(attention):
        return None
    try:
        matrices = [*_Decoder(config, shape, layout, mlp).matrices(kinds), *encoders]
        if (parameters := sum(matrix.parameters for matrix in matrices)) > _MOST_PARAMETERS:
            raise InvalidConfig(f"describes {parameters:.1e} parameters, which no model has")
        rotary = rotary_elements(config, attention) if layout.positions == "rotary" else 0
        scheme_of = read_schemes(config)
    except (MissingSetting, UnreadableQuantization):
        return None
    stored = [(matrix, scheme_of(matrix)) for matrix in matrices]
    return sum_matrices(stored, shape.quantization, rotary)


class _Decoder:
    def __init__(self, config: Settings, shape: ModelShape, layout: Layout, mlp: Mlp) -> None:
        self.config, self.shape, self.layout, self.mlp = config, shape, layout, mlp
        self.layers, self.width, self.heads = shape.layers, shape.hidden_size, shape.attention_heads
        self.attention = {str(layers.kind): layers for layers in shape.attention_layers}

    def matrices(self, kinds: list[LayerKind]) -> Iterator[Matrix]:
        yield from self._tables()
        for layer, kind in enumerate(kinds):
            prefix = f"model.layers.{layer}"
            yield vectors(self.layout.norms * self.width)
            yield from self._mixer(prefix, layer, kind)
            yield from self._feed_forward(prefix, layer)

    def _size(self, *keys: str) -> int:
        return self.config.required_count(*keys, most=MOST_WIDTH)

    def _optional(self, *keys: str) -> int:
        return self.config.count_or_zero(*keys, most=MOST_WIDTH)

    def _block(self, prefix: str, name: str) -> str:
        return f"{prefix}.{'mixer' if self.layout.one_block_a_layer else name}"

    def _tables(self) -> Iterator[Matrix]:
        vocabulary, width = self.shape.vocabulary_size, self.width
        yield Matrix("embedding", vocabulary, width)
        yield vectors(width)
        if not self.shape.tied_embeddings:
            yield Matrix("head", width, vocabulary, "lm_head")
        if self.layout.positions == "learned":
            yield Matrix("embedding", self._size("n_positions", "max_position_embeddings"), width)
        if extra := self._optional("hidden_size_per_layer_input"):
            # Gemma's small models give each layer an embedding of its own.
            yield Matrix("embedding", self._size("vocab_size_per_layer_input"), self.layers * extra)
            yield Matrix("split", width, self.layers * extra)
            yield Matrix("repeated", width, 2 * extra, copies=self.layers)

    def _mixer(self, prefix: str, layer: int, kind: LayerKind) -> Iterator[Matrix]:
        attention = kind.removesuffix("+state")
        if "latent" in self.attention and attention == "full":
            yield from self._latent(f"{prefix}.self_attn", layer)
        elif attention in self.attention:
            block = self._block(prefix, "self_attn")
            yield from self._attention(block, layer, self.attention[attention])
        if not kind.endswith("state"):
            return
        if self.config.get("linear_num_value_heads"):
            yield from self._gated_delta_net(f"{prefix}.linear_attn")
        elif self.config.get("mamba_dt_rank"):
            yield from self._mamba1(f"{prefix}.mamba")
        else:
            yield from self._mamba2(self._block(prefix, "mamba"))

    def _indexer(self, kind: str, layer: int) -> AttentionLayers | None:
        """Only their number matters, so the layers with an indexer are taken to be the last."""
        indexers = self.attention.get(kind)
        return indexers if indexers and layer >= self.layers - indexers.count else None

    def _shares_cache(self, layer: int) -> bool:
        return layer >= self.layers - self._optional("num_kv_shared_layers")

    def _attention(self, block: str, layer: int, heads: AttentionLayers) -> Iterator[Matrix]:
        layout, head_size = self.layout, heads.head_elements // 2
        queries, keys = self.heads * head_size, heads.kv_heads * head_size
        yield Matrix("split", self.width, queries * (1 + layout.gated_query), f"{block}.q_proj")
        yield Matrix("split", queries, self.width, f"{block}.o_proj", splits_inputs=True)
        if not self._shares_cache(layer):
            yield Matrix("key_value", self.width, keys, f"{block}.k_proj")
            yield Matrix("key_value", self.width, keys, f"{block}.v_proj")
        yield Matrix("split", layout.qkv_bias, queries + 2 * keys)
        yield vectors(layout.qk_norm * 2 * head_size)
        if indexer := self._indexer("blockIndexer", layer):
            size = indexer.head_elements
            yield Matrix("key_value", self.width, heads.kv_heads * size, f"{block}.index_q_proj")
            yield Matrix("repeated", self.width, size, f"{block}.index_k_proj")

    def _latent(self, block: str, layer: int) -> Iterator[Matrix]:
        width = self.width
        rank, query_rank = self._size("kv_lora_rank"), self._optional("q_lora_rank")
        rotary, plain = self._size("qk_rope_head_dim"), self._size("qk_nope_head_dim")
        values = self.heads * self._size("v_head_dim")
        queries = self.heads * (rotary + plain)
        if query_rank:
            yield Matrix("repeated", width, query_rank, f"{block}.q_a_proj")
            yield Matrix("split", query_rank, queries, f"{block}.q_b_proj")
        else:
            yield Matrix("split", width, queries, f"{block}.q_proj")
        yield Matrix("repeated", width, rank + rotary, f"{block}.kv_a_proj_with_mqa")
        yield Matrix("split", rank, self.heads * plain + values, f"{block}.kv_b_proj")
        yield Matrix("split", values, width, f"{block}.o_proj", splits_inputs=True)
        yield vectors(rank + query_rank)
        if indexer := self._indexer("indexer", layer):
            index_heads, index_size = self._size("index_n_heads"), indexer.head_elements
            yield Matrix("repeated", query_rank, index_heads * index_size, f"{block}.indexer.wq_b")
            yield Matrix("repeated", width, index_size + index_heads)

    def _gated_delta_net(self, block: str) -> Iterator[Matrix]:
        value_heads = self._size("linear_num_value_heads")
        keys = self._size("linear_num_key_heads") * self._size("linear_key_head_dim")
        values = value_heads * self._size("linear_value_head_dim")
        fused = self.config.name("model_type") == "qwen3_next"
        name = f"{block}.in_proj_qkvz" if fused else f"{block}.in_proj_qkv"
        yield Matrix("split", self.width, 2 * (keys + values), name)
        yield Matrix("split", self.width, 2 * value_heads)
        yield Matrix("split", self._size("linear_conv_kernel_dim"), 2 * keys + values)
        yield Matrix("split", values, self.width, f"{block}.out_proj", splits_inputs=True)

    def _mamba2(self, block: str) -> Iterator[Matrix]:
        heads = self._size("mamba_num_heads", "mamba_n_heads")
        inner = self._optional("mamba_d_ssm") or self._optional("mamba_expand") * self.width
        if self.layout.one_block_a_layer or not inner:
            inner = heads * self._size("mamba_head_dim")
        groups = self._size("n_groups", "mamba_n_groups")
        convolved = inner + 2 * groups * self._size("ssm_state_size", "mamba_d_state")
        yield Matrix("split", self.width, inner + convolved + heads, f"{block}.in_proj")
        yield Matrix("split", self._size("conv_kernel", "mamba_d_conv") + 1, convolved)
        yield Matrix("split", inner, self.width, f"{block}.out_proj", splits_inputs=True)

    def _mamba1(self, block: str) -> Iterator[Matrix]:
        inner, state = self._size("mamba_expand") * self.width, self._size("mamba_d_state")
        is_automatic = self.config.get("mamba_dt_rank") == "auto"
        rank = divide_up(self.width, 16) if is_automatic else self._size("mamba_dt_rank")
        yield Matrix("split", self.width, 2 * inner, f"{block}.in_proj")
        yield Matrix("split", inner, 2 * rank + 3 * state + self._size("mamba_d_conv"))
        yield Matrix("split", inner, self.width, f"{block}.out_proj", splits_inputs=True)

    def _feed_forward(self, prefix: str, layer: int) -> Iterator[Matrix]:
        block, experts = self._block(prefix, "mlp"), self.mlp.experts
        if layer in self.mlp.dense_layers:
            doubled = self.config.flag("use_double_wide_mlp") and self._shares_cache(layer)
            yield from self._mlp("split", block, self.width, self.mlp.dense_width * (1 + doubled))
        if experts is None or layer not in self.mlp.expert_layers:
            return
        yield Matrix("repeated", self.width, experts.count)
        if latent := self._optional("moe_latent_size"):
            yield Matrix("repeated", self.width, latent, f"{block}.fc1_latent_proj", copies=2)
        width = latent or self.width
        yield from self._mlp("routed", f"{block}.experts.0", width, experts.width, experts.count)
        if self.layout.expert_bias:
            yield Matrix("routed", 1, 2 * experts.width + width, copies=experts.count)
        if shared := experts.shared_width:
            yield from self._mlp("split", f"{block}.shared_experts", self.width, shared)

    def _mlp(
        self, part: Part, block: str, width: int, inner: int, copies: int = 1
    ) -> Iterator[Matrix]:
        if self.layout.gated_mlp:
            yield Matrix(part, width, inner, f"{block}.gate_proj", copies)
        yield Matrix(part, width, inner, f"{block}.up_proj", copies)
        yield Matrix(part, inner, width, f"{block}.down_proj", copies, splits_inputs=True)
