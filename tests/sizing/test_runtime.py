"""Each cause of runtime memory, switched on and off."""

import pytest

from sizing.declarations import LLAMA_8B, QWEN_SMALL, declare
from ullage.api.facts import AttentionLayers, Encoder, Experts, ModelFacts
from ullage.api.units import GIB, MIB
from ullage.gpus.pools import pool_for_product
from ullage.models.catalog import catalog_facts
from ullage.sizing.items import model_footprint
from ullage.sizing.model import Model
from ullage.sizing.runtime import ProfileRun
from ullage.sizing.workload import Workload
from ullage.vllm.extra_args import check_extra_args
from ullage.vllm.rules import BatchLimits, measurement_gap, uses_new_runner
from ullage.vllm.versions import EngineVersion

LLAMA = catalog_facts(LLAMA_8B).shape
EXPERTS = Experts(count=64, active=8, width=1024, layers=32)
ENCODER = Encoder(
    modality="image",
    layers=27,
    hidden_size=1152,
    intermediate_size=4304,
    attention_heads=16,
    item_patches=65536,
    item_tokens=16384,
    parameters=400_000_000,
)
EAGER = {"engine.enforceEager": True}


def changed(**parts):
    return LLAMA.model_copy(update=parts)


def runtime(version="0.33", fields=None, *, shape=LLAMA, gpu="L4", gpus=1, sequences=256):
    """With a stated size, the weights are the same for every shape and have no uncertainty."""
    spec = declare({"model.weightsSize": "1Ki", **(fields or {})})
    model = Model.of(spec.model, ModelFacts(source="file", shape=shape))
    workload = Workload.of(spec, EngineVersion.parse(version), check_extra_args(spec.engine))
    batch = BatchLimits(sequences, 2048)
    return model_footprint(ProfileRun(model, workload, pool_for_product(gpu), gpus, batch))


@pytest.mark.parametrize(
    ("version", "copies"),
    [("0.16", 9.5), ("0.19", 3.5), ("0.25", 1.5), ("0.32", 0.5), ("0.33", 3.5)],
)
def test_a_further_sequence_costs_the_samplers_copies_of_its_logits(version, copies):
    few, many = (runtime(version, EAGER, sequences=n).peak_bytes for n in (1024, 2048))
    assert (many - few) / (1024 * LLAMA.vocabulary_size * 4) == pytest.approx(copies, abs=0.05)


def test_a_cold_compile_takes_a_second_embedding_table():
    table_bytes = LLAMA.vocabulary_size * LLAMA.hidden_size * 2
    assert runtime(sequences=8).peak_bytes == pytest.approx(table_bytes, rel=0.05)
    assert runtime(fields=EAGER, sequences=8).peak_bytes < table_bytes / 4
    assert runtime("0.10.2", sequences=8).peak_bytes < table_bytes / 4


@pytest.mark.parametrize(
    ("version", "counted"),
    [("0.19", False), ("0.22", True), ("0.23", False), ("0.28", False), ("0.29", True)],
)
def test_graphs_come_out_of_the_cache_where_the_runner_estimates_them(version, counted):
    assert (runtime(version).outside_bytes == runtime(version, EAGER).outside_bytes) == counted


def test_an_8_bit_cache_before_hopper_takes_flashinfers_workspace():
    def added_bytes(gpu):
        with_fp8 = runtime(fields={"engine.kvCacheDtype": "fp8"}, gpu=gpu)
        return with_fp8.inside_bytes - runtime(gpu=gpu).inside_bytes

    assert (added_bytes("L4"), added_bytes("H100")) == pytest.approx((394 * MIB, 0), abs=1)


@pytest.mark.parametrize(("version", "kept_bytes"), [("0.13", 0), ("0.14", 2048 * 8 * 8192 * 2)])
def test_the_experts_workspace_adds_to_the_samplers_peak_once_it_is_kept(version, kept_bytes):
    mixture = runtime(version, shape=changed(experts=EXPERTS))
    assert mixture.inside_bytes - runtime(version).inside_bytes == pytest.approx(kept_bytes, abs=1)


def test_an_encoders_largest_item_sets_the_peak_and_widens_the_uncertainty():
    seeing, plain = runtime(shape=changed(encoder=ENCODER)), runtime()
    assert seeing.peak_bytes > 1.5 * GIB > plain.peak_bytes
    assert seeing.uncertainty_bytes > plain.uncertainty_bytes + GIB / 2


def test_latent_attention_expands_up_to_64k_tokens_of_context():
    latent = AttentionLayers(kind="latent", count=32, kv_heads=1, head_elements=576)
    shape = changed(attention_layers=[latent])
    short, long, longer = (
        runtime(fields=EAGER | {"context.maxTokens": tokens}, shape=shape).peak_bytes
        for tokens in (2048, 8192, 65536)
    )
    assert short < long == longer


def test_an_indexer_keeps_a_workspace_that_grows_with_the_context():
    kinds = [
        AttentionLayers(kind=kind, count=32, kv_heads=1, head_elements=elements)
        for kind, elements in (("latent", 576), ("indexer", 128))
    ]
    short, long = (
        runtime(fields={"context.maxTokens": tokens}, shape=changed(attention_layers=kinds))
        for tokens in (8192, 8192 + 163840)
    )
    assert long.inside_bytes - short.inside_bytes == pytest.approx(900 * MIB, abs=1)


def test_tensor_parallelism_costs_most_on_hopper_once_all_reduce_is_fused():
    def links_bytes(version, gpu):
        pair, single = (runtime(version, gpu=gpu, gpus=n, sequences=1024) for n in (2, 1))
        return pair.inside_bytes - single.inside_bytes

    assert links_bytes("0.19", "H100") > GIB > links_bytes("0.16", "H100")
    assert links_bytes("0.16", "H100") > links_bytes("0.19", "L40S")


def test_a_small_model_on_a_small_card_gives_up_little_to_uncertainty():
    small = runtime(shape=catalog_facts(QWEN_SMALL).shape, gpu="T4", sequences=16)
    assert small.uncertainty_bytes < 0.45 * GIB < runtime(gpu="H100", gpus=8).uncertainty_bytes / 4


def test_a_version_without_measurements_has_more_uncertainty():
    assert runtime("0.31").inside_bytes == runtime("0.32").inside_bytes
    assert (
        runtime("0.34").uncertainty_bytes
        > runtime("0.31").uncertainty_bytes
        > runtime("0.32").uncertainty_bytes
    )


@pytest.mark.parametrize(
    ("parts", "first_minor"),
    [
        ({"model_type": "qwen3"}, 22),
        ({}, 23),
        ({"quantization": "awq"}, 24),
        ({"model_type": "qwen2"}, 25),
        ({"model_type": "qwen3_moe", "experts": EXPERTS}, 29),
    ],
)
def test_the_newer_runner_arrives_family_by_family(parts, first_minor):
    shape = changed(**parts)
    assert not uses_new_runner(shape, EngineVersion(0, first_minor - 1))
    assert uses_new_runner(shape, EngineVersion(0, first_minor))


@pytest.mark.parametrize(
    ("version", "pool", "subject"),
    [
        ("0.19.1", {}, None),
        ("0.33.0", {}, None),
        ("0.20.0", {}, "vLLM 0.20.0"),
        ("0.35.0", {}, "vLLM 0.35.0"),
        ("0.33.0", {"resource_name": "amd.com/gpu"}, "AMD"),
        ("0.33.0", {"unified_memory": True}, "host's memory"),
    ],
)
def test_a_gap_in_the_measurements_is_named(version, pool, subject):
    gap = measurement_gap(
        EngineVersion.parse(version), pool_for_product("L4").model_copy(update=pool)
    )
    assert gap is None if subject is None else subject in gap
