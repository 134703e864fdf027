"""Start either engine with the same tiny cache: 24 blocks of 32 tokens, and 512 of context."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import real_vllm
import simulated_engine
from real_vllm.serving import launch

MODEL = real_vllm.MODEL_ID
API_KEY = "contract-key"
CONTEXT_TOKENS = 512
BLOCK_TOKENS = 32
BLOCKS = 24


def simulate(*flags, wait=True, **settings):
    """Keyword arguments become SIMULATED_* variables."""
    environment = {
        f"SIMULATED_{name.upper()}": str(value)
        for name, value in ({"startup_seconds": 0} | settings).items()
    }
    environment["PYTHONPATH"] = str(Path(simulated_engine.__file__).parents[1])
    return launch([sys.executable, "-m", "simulated_engine", MODEL, *flags], environment, wait=wait)


def _template_with_tools():
    """The test model's own template leaves tools out, so that they would count for nothing."""
    config = json.loads((real_vllm.ensure_model() / "tokenizer_config.json").read_text())
    return "{% if tools %}{{ tools | tojson }}{% endif %}" + config["chat_template"]


@dataclass(frozen=True)
class Engines:
    real: bool
    version: str

    @property
    def release(self):
        return tuple(map(int, self.version.split(".")[:2]))

    def start(self, *flags, wait=True):
        flags = (f"--api-key={API_KEY}", *flags)
        if self.real:
            return real_vllm.serve(f"--chat-template={_template_with_tools()}", *flags, wait=wait)
        return simulate(
            *real_vllm.SMALL_CACHE_FLAGS,
            *flags,
            wait=wait,
            engine_version=self.version,
            tokens_per_second=100,
            answer_tokens=20,
        )
