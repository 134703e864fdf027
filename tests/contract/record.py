"""Record real vLLM's answers anew into recordings/VERSION (ULLAGE_VLLM_VERSION picks it).

PYTHONPATH=e2e:tests:images/simulated-engine .venv/bin/python -m contract.record
"""

import json
import re
from pathlib import Path

import real_vllm
from contract.engines import MODEL, Engines
from contract.overload import overload
from contract.probes import PROBES
from contract.wire import exchange

RECORDINGS = Path(__file__).parent / "recordings"
_KEPT_METRIC = re.compile(
    r"(# TYPE )?vllm:(num_|kv_cache|cache_config|prefix_cache|(prompt|generation)_tokens_total"
    r"|request_(success|queue_time|prompt_tokens|generation_tokens)"
    r"|time_to_first_token|inter_token|e2e_request)(?!\w*_created)"
)


def record(server):
    """File name -> text."""
    exchanges = {name: exchange(server, *probe) for name, probe in PROBES.items()}
    metrics = filter(_KEPT_METRIC.match, overload(server).fullest.text.splitlines())
    return {
        "exchanges.json": json.dumps(exchanges, indent=1) + "\n",
        "metrics-under-load.txt": "\n".join(metrics) + "\n",
    }


def main():
    version = real_vllm.ensure_vllm().version
    with Engines(real=True, version=version).start() as server:
        files = record(server)
    folder = RECORDINGS / version
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text.replace(str(real_vllm.ensure_model()), MODEL))
        print(folder / name)


if __name__ == "__main__":
    main()
