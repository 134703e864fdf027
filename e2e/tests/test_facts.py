import json

import pytest

from hub_standin.server import TOKEN, commit_of, llama_config
from testbed.waiting import wait_until


def test_a_gated_model_waits_for_its_token_and_is_then_pinned(cluster, namespace, deploy):
    model_id = "standin/gated-8b"
    llm = deploy(model={"id": model_id})
    assert "tokenSecretRef" in llm.wait_for("Ready", "TokenMissing")["message"]

    llm.edit(model={"tokenSecretRef": {"name": "late-token"}})
    wait_until(
        "the Secret's name",
        lambda: "late-token" in llm.wait_for("Ready", "TokenMissing")["message"],
    )
    assert llm.pods() == []

    llm.kubectl("create", "secret", "generic", "late-token", f"--from-literal=token={TOKEN}")
    llm.wait_for("Ready", "Serving", 120)
    assert f"--revision={commit_of(model_id)}" in llm.pods()[0]["spec"]["containers"][0]["args"]
    operator_log = llm.kubectl("logs", "deployment/ullage")
    assert TOKEN not in json.dumps([llm.get(), llm.events(), operator_log])


def test_an_unknown_model_is_refused_until_the_id_is_corrected(deploy):
    llm = deploy(model={"id": "standin/no-such-model"})
    assert "standin/no-such-model" in llm.wait_for("Ready", "ModelNotFound")["message"]
    assert llm.pods() == []
    llm.edit(model={"id": "standin/sharded-8b"})
    llm.wait_for("ModelResolved", "FromHub")


def test_a_model_on_a_claim_is_read_on_the_gpu_node_and_followed_once_complete(
    cluster, namespace, deploy, tmp_path
):
    if cluster.kind != "local":
        pytest.skip("only the local node sees later changes to a folder of this machine")
    folder = tmp_path / "claim" / "models" / "small"
    folder.mkdir(parents=True)
    config = llama_config(layers=4, hidden=1024, mlp=4096, vocabulary=32000)
    (folder / "config.json").write_text(json.dumps(config))
    cluster.shared_folder(namespace, "weights", tmp_path / "claim")
    llm = deploy(model={"id": None, "pvc": {"claimName": "weights", "path": "models/small"}})
    llm.wait_for("Ready", "NoWeights")
    (job,) = llm.children("jobs", "facts")
    assert "NVIDIA-L4" in json.dumps(job["spec"]["template"]["spec"]["affinity"])
    assert "nvidia.com/gpu" not in json.dumps(job["spec"]["template"]["spec"]["containers"])

    weights_bytes = 4096
    tensor = {"dtype": "BF16", "shape": [weights_bytes // 2], "data_offsets": [0, weights_bytes]}
    header = json.dumps({"model.embed_tokens.weight": tensor}).encode()
    content = len(header).to_bytes(8, "little") + header + bytes(weights_bytes)
    (folder / "model.safetensors").write_bytes(content)
    llm.wait_for("Ready", "Serving", 120)
    assert llm.status()["model"]["source"] == "claim"
    assert llm.status()["model"]["weightsBytes"] == weights_bytes
    assert llm.pods()[0]["spec"]["containers"][0]["args"][0] == "/model/models/small"
