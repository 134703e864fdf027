"""Command lines as people write them. The conformance tests hold these readings to vLLM's own."""

SPELLINGS = {
    "org/m --max-model-len 8192": {"model": "org/m", "max_model_len": 8192},
    "--model org/m -tp 2 -pp=4": {
        "model": "org/m",
        "tensor_parallel_size": 2,
        "pipeline_parallel_size": 4,
    },
    "--seed 1 --model=org/m": {"model": "org/m"},
    "--max-num-seqs 4 --enforce-eager org/m": {"model": "org/m", "max_num_seqs": 4},
    "--no-enable-prefix-caching org/m": {"model": "org/m"},
    "m --max_num_seqs=7 --gpu_mem 0.5": {"max_num_seqs": 7, "gpu_memory_utilization": 0.5},
    "m --max-num-seqs 1 --max_num-seqs=2": {"max_num_seqs": 2},
    "m --max-model-len 32k": {"max_model_len": 32_000},
    "m --max-model-len=32K": {"max_model_len": 32_768},
    "m --max-model-len auto": {"max_model_len": -1},
    "m --max-model-len -1": {"max_model_len": -1},
    "m --max-num-batched-tokens 25.6k": {"max_num_batched_tokens": 25_600},
    "m --kv-cache-memory 4G": {"kv_cache_memory_bytes": 4 * 2**30},
    "m --cpu-offload-gb 1.5 --block-size 32": {"cpu_offload_gb": 1.5, "block_size": 32},
    "m -qawq": {"quantization": "awq"},
    "m -q=awq --dtype half": {"quantization": "awq", "dtype": "half"},
    "m -q awq --quantization None": {"quantization": None},
    "m --kv_cache_dtype=fp8_e4m3 --revision v1_0.2": {
        "kv_cache_dtype": "fp8_e4m3",
        "revision": "v1_0.2",
    },
    "m --served-model-name a b --trust-remote-code": {
        "served_model_name": ["a", "b"],
        "trust_remote_code": True,
    },
    "m --served-model-name a b --served-model-name=c": {"served_model_name": ["c"]},
    "m --enforce-eager --no-enforce_eager": {"enforce_eager": False},
    "m --no-enable-chunked-prefill": {"enable_chunked_prefill": False},
    "m --no-enable-chunked-prefill --enable-chunked-prefill": {"enable_chunked_prefill": True},
    "m --hf-overrides.note --max-num-seqs=9": {"max_num_seqs": None},
}
# The value of --hf-overrides.
DOTTED = {
    """m --hf-overrides '{"a": {"b": 1}}'""": {"a": {"b": 1}},
    "m --hf_overrides.a_b.c 1 --hf-overrides.a_b.d=x.y": {"a_b": {"c": 1, "d": "x.y"}},
    "m --hf-overrides.a 1 --hf-overrides.a true --hf-overrides.b 2K": {"a": True, "b": 2048},
    "m --hf-overrides.a+ x,y --hf-overrides.a+=z": {"a": ["x", "y", "z"]},
    """m --hf-overrides.a 1 --hf-overrides '{"b": 2}'""": {"a": 1},
}
