import os
from pathlib import Path

import pytest

from hub_standin.server import CONFIG_1B, File, json_file, llama_tensors, safetensors
from ullage.api.refusal import Refusal
from ullage.hub.folder import read_folder

SHARD = "model-00002-of-00004.safetensors"
INDEX = "model.safetensors.index.json"
TENSORS = llama_tensors(CONFIG_1B)
WEIGHTS = safetensors(TENSORS)
WEIGHTS_BYTES = WEIGHTS.zero_bytes
EMBEDDING_BYTES = 32000 * 2048 * 2
CONFIG = {"config.json": json_file(CONFIG_1B)}
TIED = {"tie_word_embeddings": True}


def refusal_of(folder, source="claim"):
    with pytest.raises(Refusal) as raised:
        read_folder(folder, source)
    return f"{raised.value.reason}: {raised.value.message}"


def without(tensor):
    return safetensors({name: shape for name, shape in TENSORS.items() if name != tensor})


def test_files_that_the_index_leaves_out_do_not_count(folder_8b, save, weights_8b_bytes):
    facts = read_folder(save(folder_8b, {"model.safetensors": WEIGHTS}), "claim")
    assert (facts.source, facts.weights_source) == ("claim", "files")
    assert facts.weights_bytes == weights_8b_bytes


@pytest.mark.parametrize(
    ("changes", "file", "expected_bytes"),
    [
        (TIED, WEIGHTS, WEIGHTS_BYTES - EMBEDDING_BYTES),
        (TIED, without("lm_head.weight"), WEIGHTS_BYTES - EMBEDDING_BYTES),
        (TIED, without("model.embed_tokens.weight"), WEIGHTS_BYTES - EMBEDDING_BYTES),
        ({}, safetensors(TENSORS, "F32"), WEIGHTS_BYTES),
        ({"torch_dtype": "float32"}, WEIGHTS, WEIGHTS_BYTES * 2),
        ({"quantization": "fp8"}, safetensors(TENSORS, "F8_E4M3"), WEIGHTS_BYTES // 2),
        ({"is_encoder_decoder": True}, WEIGHTS, WEIGHTS_BYTES),
    ],
)
def test_weights_count_as_vllm_holds_them(tmp_path, save, changes, file, expected_bytes):
    save(tmp_path, {"config.json": json_file(CONFIG_1B | changes), "model.safetensors": file})
    assert read_folder(tmp_path).weights_bytes == expected_bytes


def test_a_config_alone_is_enough_to_plan_but_not_to_serve(tmp_path, save):
    facts = read_folder(save(tmp_path, CONFIG))
    assert (facts.weights_bytes, facts.weights_source) == (WEIGHTS_BYTES, "config")
    assert refusal_of(tmp_path, "claim").startswith("NoWeights")


def test_quantization_stated_in_a_file_of_its_own_is_noticed(tmp_path, save):
    facts = read_folder(save(tmp_path, CONFIG | {"hf_quant_config.json": json_file({})}))
    assert (facts.shape.quantization, facts.weights_bytes) == ("modelopt", None)


def test_quantization_in_a_file_of_its_own_is_counted(tmp_path, save):
    stated = json_file({"quantization": {"quant_algo": "FP8", "exclude_modules": ["lm_head"]}})
    facts = read_folder(save(tmp_path, CONFIG | {"hf_quant_config.json": stated}))
    assert facts.weights_bytes == pytest.approx(WEIGHTS_BYTES / 2 + EMBEDDING_BYTES, rel=0.001)


def test_a_damaged_quantization_file_is_named(tmp_path, save):
    save(tmp_path, CONFIG | {"quantize_config.json": json_file([])})
    assert "quantize_config.json" in refusal_of(tmp_path, "folder")


def test_mistrals_own_format_is_weighed_but_not_sized(tmp_path, save):
    save(tmp_path, {"params.json": json_file({}), "consolidated.safetensors": WEIGHTS})
    facts = read_folder(tmp_path, "claim")
    assert "params.json" in facts.unsupported
    assert facts.weights_bytes == WEIGHTS_BYTES


def test_a_hub_cache_is_read_through_its_links(tmp_path, folder_8b, weights_8b_bytes):
    cache = tmp_path / "cache"
    snapshot = cache / "hub/models--a--b/snapshots/abc"
    snapshot.mkdir(parents=True)
    blobs = folder_8b.rename(cache / "hub/models--a--b/blobs")
    (blobs / "config.json").rename(blobs / "0f3a")
    for blob in blobs.iterdir():
        name = blob.name.replace("0f3a", "config.json")
        (snapshot / name).symlink_to(f"../../blobs/{blob.name}")

    assert read_folder(snapshot).weights_bytes == weights_8b_bytes
    assert 'sub-folder "hub/models--a--b/snapshots/abc"' in refusal_of(cache)
    (blobs / SHARD).unlink()
    assert "blobs folder" in refusal_of(snapshot)


@pytest.mark.parametrize("removed", [[SHARD], [SHARD, INDEX]])
def test_a_missing_shard_is_named(folder_8b, removed):
    for name in removed:
        (folder_8b / name).unlink()
    assert f'lacks 1 weight file, starting with "{SHARD}"' in refusal_of(folder_8b)


@pytest.mark.parametrize(
    ("name", "file", "words"),
    [
        (SHARD, File(b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (SHARD, File(WEIGHTS.start, 1000), "is cut short"),
        (SHARD, File(WEIGHTS.start[:100]), "not a safetensors file"),
        (SHARD, File(b"\x02\0\0\0\0\0\0\0[]"), "not a safetensors file"),
        (SHARD, File(), "not a safetensors file"),
        (INDEX, json_file({"weight_map": []}), "not a weight index"),
        (INDEX, json_file({"weight_map": {"a": "../elsewhere"}}), "lacks 1 weight file"),
    ],
)
def test_a_damaged_file_is_named(folder_8b, save, name, file, words):
    refusal = refusal_of(save(folder_8b, {name: file}))
    assert refusal.startswith("NoWeights")
    assert words in refusal


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ([], "has no config.json"),
        (["a/config.json", "b/config.json"], 'sub-folder "a" and 1 other'),
        (["adapter_config.json", "adapter_model.safetensors"], "LoRA adapter"),
        (["model.gguf"], "only GGUF"),
    ],
)
def test_a_folder_without_a_config_gets_a_hint(tmp_path, save, names, words):
    assert words in refusal_of(save(tmp_path, dict.fromkeys(names, File(b"{}"))))


def test_a_missing_folder_is_not_found(tmp_path):
    assert refusal_of(tmp_path / "absent").startswith("ModelNotFound")


def test_an_unreadable_file_names_the_user_and_the_fix(folder_8b, monkeypatch):
    (folder_8b / SHARD).chmod(0)
    folder_8b.chmod(0o755)
    monkeypatch.chdir(folder_8b)
    user = os.geteuid()
    os.seteuid(user or 65534)  # Root may read anything.
    try:
        refusal = refusal_of(Path())
    finally:
        os.seteuid(user)
    assert refusal.startswith("AccessDenied")
    assert f"may not read {SHARD}" in refusal
