"""Runs in the engine's pod: `sampler.py METRICS_URL COUNT INTERVAL_SECONDS`, a JSON line a sample.

Each sample pairs the GPUs' free memory with the engine's load at that moment. It needs only the
standard library and NVIDIA's binding.
"""

import importlib.util
import json
import sys
import time
import urllib.request
from pathlib import Path

KEPT_METRICS = ("vllm:num_requests", "vllm:kv_cache_usage", "vllm:gpu_cache_usage", "vllm:cache_")


def free_bytes_by_gpu() -> list[int]:
    import pynvml  # type: ignore[import-untyped]

    pynvml.nvmlInit()
    handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    return [pynvml.nvmlDeviceGetMemoryInfo(handle).free for handle in handles]


def metrics(url: str) -> str:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(url, timeout=5) as response:
            lines = response.read().decode().splitlines(keepends=True)
    except OSError:
        return ""
    return "".join(line for line in lines if line.startswith(KEPT_METRICS))


def main(url: str, count: str, interval_seconds: str) -> None:
    # vLLM carries a copy of the binding. Importing it through vllm would load PyTorch.
    if (vllm := importlib.util.find_spec("vllm")) and vllm.origin:
        sys.path.append(str(Path(vllm.origin).with_name("third_party")))
    for _ in range(int(count)):
        sample: dict[str, object] = {"metrics": metrics(url)}
        try:
            sample["free_bytes"] = free_bytes_by_gpu()
        except Exception as error:  # the binding's own class may be what is missing
            sample["nvml_error"] = f"{type(error).__name__}: {error}"
        print(json.dumps(sample), flush=True)
        time.sleep(float(interval_seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
