import pytest

from ullage.api.refusal import Refusal
from ullage.api.spec import EngineSpec
from ullage.vllm.versions import EngineVersion, choose_engine

DIGEST = "@sha256:" + "0" * 64


@pytest.mark.parametrize(
    ("version", "image"), [(None, "vllm/vllm-openai:v0.33.0"), ("0.19", "vllm/vllm-openai:v0.19.0")]
)
def test_without_an_image_the_official_one_is_used(version, image):
    assert choose_engine(EngineSpec(version=version)).image == image


@pytest.mark.parametrize(
    ("image", "version"),
    [
        ("vllm/vllm-openai:v0.19.1", "0.19.1"),
        ("vllm/vllm-openai:v0.33.0-cu130", "0.33.0"),
        ("vllm/vllm-openai:v0.10.1.1", "0.10.1"),
        ("vllm/vllm-openai:v1.2.0", "1.2.0"),
        (f"vllm/vllm-openai:v0.20.0{DIGEST}", "0.20.0"),
        ("registry.example:5000/team/engine:0.21.0rc1", "0.21.0"),
    ],
)
def test_the_version_is_read_from_the_tag(image, version):
    engine = choose_engine(EngineSpec(image=image))
    assert (engine.image, str(engine.version)) == (image, version)


def test_a_stated_version_wins_over_the_tag():
    engine = choose_engine(EngineSpec(image="team/engine:0.1.0", version="v0.30"))
    assert engine.version == EngineVersion(0, 30)


@pytest.mark.parametrize(
    "engine",
    [
        {"image": "vllm/vllm-openai:latest"},
        {"image": "registry.example:5000/engine"},
        {"image": f"vllm/vllm-openai{DIGEST}"},
        {"image": "vendor/vllm:25.09-py3"},
        {"image": "vllm/vllm-openai:v0.9.2"},
        {"version": "0.6.6"},
    ],
)
def test_an_unknown_or_too_old_version_is_refused(engine):
    with pytest.raises(Refusal, match=r"engine\.version") as caught:
        choose_engine(EngineSpec(**engine))
    assert caught.value.reason == "UnknownEngineVersion"


def test_versions_order_by_number():
    assert (
        EngineVersion.parse("0.9.2") < EngineVersion.parse("0.10") < EngineVersion.parse("0.10.2")
    )
