"""Nothing is left out of what is released. clean_environments.py installs and runs it."""

import json
import zipfile
from importlib.metadata import version

import yaml

from scenario.install import REPOSITORY
from ullage.api.crd import build_crd

CHART = REPOSITORY / "charts/ullage"


def test_the_wheel_holds_every_file_of_the_package_and_no_other(distributions):
    root = REPOSITORY / "operator"
    files = (path for path in root.glob("ullage/**/*") if path.is_file())
    wanted = {path.relative_to(root).as_posix() for path in files if path.suffix != ".pyc"}
    with zipfile.ZipFile(distributions["wheel"]) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == wanted


def test_the_packaged_chart_installs_the_crd_and_the_image_of_this_version(released):
    crd = released.get("crd", "llmdeployments.ullage.dev")
    assert crd["spec"]["versions"][0]["schema"] == build_crd()["spec"]["versions"][0]["schema"]
    pod = released.get("deployment", "ullage", "ullage")["spec"]["template"]["spec"]
    assert pod["containers"][0]["image"].endswith(f":{version('ullage')}")


def test_the_packaged_chart_installs_every_alert_and_the_dashboard(released):
    (rule,) = released.get_all("prometheusrules", "ullage")
    alerts = yaml.safe_load((CHART / "alerts.yaml").read_text())
    installed = {each["alert"].lower() for each in rule["spec"]["groups"][0]["rules"]}
    assert installed == {f"ullage{key.lower()}" for key in alerts}
    (board,) = released.get_all("configmaps", "ullage", "grafana_dashboard")
    dashboard = json.loads((CHART / "dashboards/ullage.json").read_text())
    assert json.loads(board["data"]["ullage.json"]) == dashboard
