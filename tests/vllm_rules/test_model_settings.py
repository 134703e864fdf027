import pytest

from sizing.declarations import declare
from ullage.api.refusal import Refusal
from ullage.vllm.model_settings import check_model_settings, quantization_methods
from ullage.vllm.versions import EngineVersion, choose_engine
from vllm_rules.record import read_record


def check(fields):
    spec = declare(fields)
    return check_model_settings(spec, choose_engine(spec.engine).version)


def test_the_quantization_methods_are_those_in_each_releases_source():
    for version, accepted in read_record().items():
        known = {f"--quantization={m}" for m in quantization_methods(EngineVersion.parse(version))}
        assert known == {entry for entry in accepted if entry.startswith("--quantization=")}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model.quantization": "bitsandbytes"}, "0.33.0 does not have. It was removed in 0.28.0"),
        ({"model.quantization": "gguf", "engine.image": "vllm/vllm-openai:v0.24.0"}, "removed"),
        ({"model.quantization": "mxfp4", "engine.version": "0.10.0"}, "needs vLLM 0.10.1"),
        ({"model.quantization": "cpu_awq", "engine.version": "0.11.0"}, "needs vLLM 0.12.0"),
        ({"model.quantization": "compressed_tensors"}, "Did you mean compressed-tensors"),
        ({"model.quantization": "zzz"}, "Remove it"),
        ({"model.servedName": "None"}, "model.servedName is None"),
        ({"model.revision": "None"}, "model.revision is None"),
    ],
)
def test_what_vllm_would_stop_on_or_misread_is_refused_with_the_fix(fields, message):
    with pytest.raises(Refusal, match=message):
        check(fields)


@pytest.mark.parametrize(
    "fields",
    [
        {"model.quantization": "bitsandbytes", "engine.version": "0.27.1"},
        {"model.quantization": "bitsandbytes", "engine.image": "team/engine:0.33.0"},
        {"model.quantization": "zzz", "engine.version": "0.99.0"},
    ],
)
def test_a_method_passes_where_it_exists_or_might(fields):
    assert check(fields) is None
