"""The operator's own calls and kopf's watch log in by the same rules, which are kubectl's."""

import os

import pytest
import yaml

from integration.harness import OperatorProcess


@pytest.mark.usefixtures("no_operator")
def test_several_kubeconfigs_are_merged_and_the_first_current_context_wins(bare_space, tmp_path):
    whole = yaml.safe_load(bare_space.plane.kubeconfig_for("ullage", "ullage").read_text())
    first = {key: whole.pop(key) for key in ("current-context", "contexts")}
    elsewhere = {"name": "elsewhere", "context": {"cluster": "gone", "user": "nobody"}}
    last = whole | {"current-context": "elsewhere", "contexts": [elsewhere]}
    texts = {"empty": "", "first": yaml.dump(first), "last": yaml.dump(last)}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    files = os.pathsep.join(str(tmp_path / name) for name in texts)

    # With resyncs this rare, only kopf's watch can tell it of the deployment.
    operator = OperatorProcess(files, tmp_path, "--own-namespace=ullage", "--watch-seconds=3600")
    operator.start()
    try:
        bare_space.add_node()
        bare_space.deploy().wait_for("Planned", "Fits")
    finally:
        assert operator.stop() == 0, operator.log()
