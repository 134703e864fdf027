import json

import pytest

from ullage.kube.kubeconfig import find_cluster

ONE_CONTEXT = {
    "current-context": "mine",
    "contexts": [{"name": "mine", "context": {"cluster": "local"}}],
    "clusters": [{"name": "local", "cluster": {"server": "https://127.0.0.1:1"}}],
}


@pytest.mark.parametrize(
    ("text", "context"),
    [(None, "in-cluster"), ("", "in-cluster"), (json.dumps(ONE_CONTEXT), "mine")],
)
def test_in_a_pod_only_a_kubeconfig_with_a_context_wins(monkeypatch, tmp_path, text, context):
    if text is not None:
        (tmp_path / "config").write_text(text)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert find_cluster().context == context
