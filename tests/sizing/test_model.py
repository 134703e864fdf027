import json

import pytest

from samples import QWEN_8B_CONFIG
from ullage.api.spec import ModelSpec
from ullage.api.units import GIB
from ullage.models.config import facts_from_config
from ullage.sizing.model import Model
from ullage.sizing.splits import valid_gpu_counts
from ullage.vllm.versions import EngineVersion

MOE = {"model_type": "qwen3_moe", "num_experts": 128, "num_experts_per_tok": 8}
MOE |= {"moe_intermediate_size": 768}
BLOCK_FP8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
AWQ = {"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128}}
TABLE_BYTES = 2 * 151936 * 4096


def facts_of(changes, config=QWEN_8B_CONFIG):
    return facts_from_config(json.dumps(config | changes), "file")


def model_of(changes=None, facts=None, **spec):
    return Model.of(ModelSpec(id="a/b", **spec), facts or facts_of(changes or {}))


def from_files(changes, size_bytes):
    update = {"weights_bytes": size_bytes, "weights_source": "files"}
    return model_of(facts=facts_of(changes).model_copy(update=update))


def test_gpus_beyond_the_kv_heads_repeat_their_projections():
    model = model_of()
    key_value_bytes = 2 * 2 * 36 * 8 * 128 * 4096
    halved_bytes = (model.total_bytes - key_value_bytes) / 16
    assert model.weights_bytes(8) - model.weights_bytes(16) == pytest.approx(halved_bytes, rel=1e-3)


def test_a_stated_size_is_divided_and_has_no_uncertainty():
    model = model_of(weights_size="16Gi")
    assert (model.weights_bytes(4), model.uncertainty_bytes(4)) == (4 * GIB, 0)


def test_uncertainty_grows_with_what_is_not_known():
    size_bytes = facts_of({}).weights_bytes
    read = from_files({}, size_bytes).uncertainty_bytes(4)
    assert model_of().uncertainty_bytes(4) > read
    assert from_files(BLOCK_FP8, size_bytes).uncertainty_bytes(4) > read
    assert from_files({"model_type": "novel"}, size_bytes).uncertainty_bytes(4) > read


@pytest.mark.parametrize("tied", [False, True])
def test_a_step_of_a_dense_model_reads_one_table_and_every_layer(tied):
    model = model_of({"tie_word_embeddings": tied})
    expected = model.total_bytes - (0 if tied else TABLE_BYTES)
    assert model.read_bytes(1, 1) == model.read_bytes(1, 64) == expected


def test_a_step_reads_more_experts_as_the_batch_grows():
    model = model_of(MOE)
    expert_bytes = 2 * 36 * 3 * 4096 * 768
    assert model.read_bytes(1, 1) == model.total_bytes - TABLE_BYTES - 120 * expert_bytes
    assert model.read_bytes(1, 1) < model.read_bytes(1, 16) < model.read_bytes(1, 1024)
    assert model.read_bytes(1, 1024) == model.total_bytes - TABLE_BYTES


def test_tables_cannot_be_offloaded():
    model = model_of()
    assert model.offloadable_bytes(1) == model.total_bytes - 2 * TABLE_BYTES
    assert model.offloadable_bytes(2) == pytest.approx(model.offloadable_bytes(1) / 2, rel=1e-3)


@pytest.mark.parametrize(("bits", "checkpoint"), [(8, BLOCK_FP8), (4, AWQ)])
@pytest.mark.parametrize("spec", [{}, {"dtype": "float16"}, {"weights_size": "15.26Gi"}])
def test_a_quantised_model_weighs_what_such_a_checkpoint_does(bits, checkpoint, spec):
    expected = model_of(checkpoint).weights_bytes(2)
    assert model_of(**spec).quantised(bits).weights_bytes(2) == pytest.approx(expected, rel=0.002)


@pytest.mark.parametrize(
    ("changes", "spec", "smaller"),
    [({}, {}, [8, 4]), ({}, {"quantization": "fp8"}, [4]), (BLOCK_FP8, {}, [4]), (AWQ, {}, [])],
)
def test_a_model_is_quantised_only_to_fewer_bits(changes, spec, smaller):
    assert [bits for bits in (8, 4) if model_of(changes, **spec).quantised(bits)] == smaller


def test_an_unknown_layout_is_split_read_and_quantised_from_its_outline():
    known = model_of()
    unknown = from_files({"model_type": "novel"}, known.total_bytes)
    assert unknown.weights_bytes(16) == pytest.approx(known.weights_bytes(16), rel=0.001)
    assert unknown.read_bytes(2, 1) == pytest.approx(known.read_bytes(2, 1), rel=0.001)
    assert unknown.quantised(4).total_bytes == pytest.approx(
        known.quantised(4).total_bytes, rel=0.001
    )


@pytest.mark.parametrize(
    ("changes", "version", "counts"),
    [
        ({}, EngineVersion(0, 33), [1, 2, 4, 8, 16]),
        (MOE | {"moe_intermediate_size": 772}, EngineVersion(0, 33), [1, 2, 4]),
        (AWQ | {"intermediate_size": 18944}, EngineVersion(0, 33), [1, 2, 4]),
        (MOE | BLOCK_FP8, EngineVersion(0, 28), [1, 2]),
        (MOE | BLOCK_FP8, EngineVersion(0, 29), [1, 2, 4, 8]),
    ],
)
def test_no_gpu_count_cuts_an_expert_or_a_group_of_scales(changes, version, counts):
    assert valid_gpu_counts(facts_of(changes).shape, 16, version) == counts
