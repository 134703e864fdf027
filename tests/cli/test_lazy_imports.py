import subprocess
import sys


def test_a_command_imports_only_what_it_needs():
    command = [sys.executable, "-X", "importtime", "-m", "ullage", "compare", "Qwen/Qwen3-8B"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert {"ullage.sizing.comparison", "ullage.cli.simulate"} <= modules
    assert not modules & {"kopf", "kubernetes", "chardet", "ullage.simulation", "ullage.plots"}
