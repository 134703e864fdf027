import json

import pytest

from samples import QWEN_8B_CONFIG
from sizing.declarations import declare
from ullage.api.refusal import Refusal
from ullage.models.config import facts_from_config
from ullage.sizing.model import Model
from ullage.vllm.model_settings import check_model_settings, model_warnings
from ullage.vllm.versions import choose_engine

OWN_CODE = {"auto_map": {"AutoConfig": "configuration.Config"}}
STATED_AWQ = {"model.quantization": "awq", "model.weightsSize": "6Gi"}


def stored(method, bits=4):
    return {"quantization_config": {"quant_method": method, "bits": bits}}


def review(config, fields, **origin):
    spec = declare(fields)
    facts = facts_from_config(json.dumps(QWEN_8B_CONFIG | config), "file").model_copy(update=origin)
    version = choose_engine(spec.engine).version
    check_model_settings(spec, version, facts.shape)
    Model.of(spec.model, facts)
    return list(model_warnings(spec.model, facts, version))


@pytest.mark.parametrize(
    ("config", "fields", "message"),
    [
        (stored("awq"), {"model.quantization": "fp8"}, "quantised with awq.*Remove model.quant"),
        (stored("awq"), {"model.quantization": "gptq"}, "quantised with awq"),
        (stored("fp8"), {"model.quantization": "moe_wna16"}, "quantised with fp8"),
        (stored("bitsandbytes"), {}, "removed in 0.28.0"),
        (stored("exl2"), {}, "exl2, which vLLM 0.33.0 does not have. Use another checkpoint"),
        (stored("mxfp4"), {"engine.version": "0.10.0"}, "needs vLLM 0.10.1"),
        (stored("awq", bits=3), {}, "int3 AWQ"),
        (stored("awq", bits=8), {}, "int8 AWQ"),
        (stored("gptq", bits=3), {}, "int3 GPTQ"),
        ({}, {"model.quantization": "gptq"}, "Use a checkpoint that is quantised.*weightsSize"),
        ({"model_type": "novel"}, {}, "cannot count the model type novel"),
        (stored("quark"), {}, "cannot count this qwen3 model's quark quantization"),
    ],
)
def test_a_checkpoint_that_cannot_be_loaded_or_counted_is_refused(config, fields, message):
    with pytest.raises(Refusal, match=message):
        review(config, fields)


@pytest.mark.parametrize("origin", [{"source": "catalog"}, {"weights_source": "files"}])
def test_a_stated_size_does_not_make_an_unquantised_checkpoint_awq(origin):
    with pytest.raises(Refusal, match="The checkpoint is not quantised"):
        review({}, STATED_AWQ, **origin)


@pytest.mark.parametrize(
    ("config", "fields", "words"),
    [
        ({}, STATED_AWQ, "only if the checkpoint is already quantised"),
        ({"model_type": "qwen3_vl_text"}, {"engine.version": "0.10.2"}, "0.11.0 or newer"),
        ({"model_type": "internlm2"} | OWN_CODE, {}, "model.trustRemoteCode"),
        ({"model_type": "novel"} | OWN_CODE, {"model.weightsSize": "9Gi"}, "trustRemoteCode"),
        ({}, {"model.id": "team/Model-8B-FP8"}, "name says FP8"),
        ({}, {"model.id": "team/Model-quantized.w4a16"}, "name says w4a16"),
        ({}, {"model.weightsSize": "2Gi"}, "model.weightsSize is 2Gi, against 15."),
        ({}, {"model.weightsSize": "40Gi"}, "model.weightsSize is 40Gi"),
    ],
)
def test_a_likely_mistake_gets_a_warning(config, fields, words):
    (warning,) = review(config, fields)
    assert words in warning


@pytest.mark.parametrize(
    ("config", "fields"),
    [
        (stored("awq"), {"model.quantization": "awq_marlin", "model.id": "team/Model-AWQ"}),
        (stored("gptq"), {"model.quantization": "moe_wna16"}),
        (stored("auto-round"), {"model.weightsSize": "6Gi"}),
        (stored("exl2"), {"model.weightsSize": "6Gi", "engine.image": "team/engine:0.33.0"}),
        (stored("bitsandbytes"), {"model.weightsSize": "6Gi", "engine.version": "0.27.1"}),
        ({}, {"model.quantization": "fp8"}),
        ({"model_type": "qwen3_vl_text"}, {"engine.version": "0.11.0"}),
        (OWN_CODE, {}),
        ({"model_type": "internlm2"} | OWN_CODE, {"model.trustRemoteCode": True}),
        ({}, {"model.id": "fp8-team/Print8-8B"}),
        ({}, {"model.id": "team/Model-FP8", "model.weightsSize": "9Gi"}),
    ],
)
def test_what_vllm_loads_passes_without_a_word(config, fields):
    assert review(config, fields) == []
