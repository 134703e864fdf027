"""Runs in vLLM's interpreter: lays out the cache of models built on the meta device.

Reads a JSON list of cases, and writes what vLLM computed to the file that it is given. The worker
of a tensor-parallel group is built alone, and told how many peers it has.
"""

import copy
import json
import sys
import tempfile
import traceback
from pathlib import Path
from unittest.mock import MagicMock

import torch
from vllm.config import set_current_vllm_config
from vllm.distributed import parallel_state
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.layers import fused_moe
from vllm.model_executor.layers.mamba.gdn import qwen_gdn_linear_attn
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.model_executor.models import registry
from vllm.platforms import current_platform
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backend import MultipleOf
from vllm.v1.attention.backends.registry import AttentionBackendEnum
from vllm.v1.core import kv_cache_planning, kv_cache_utils, single_type_kv_cache_manager
from vllm.v1.worker.gpu import attn_utils

# vLLM would start a new interpreter to look at each model class.
registry._run_in_subprocess = lambda inspect: inspect()
# Neither keeps a cache, and the CPU lacks streams and some kinds of experts.
fused_moe.FusedMoEFactory = lambda *_, **__: MagicMock()
torch.cuda.Stream = MagicMock
# No kernel runs, so the CPU's limits need not replace the defaults of a GPU.
platform = type(current_platform)
platform.check_and_update_config = lambda *_: None
latent_backend = AttentionBackendEnum.CPU_MLA.get_class()
latent_backend.get_supported_kernel_block_sizes = staticmethod(lambda *_: [MultipleOf(16)])
latent_backend.supports_block_size = staticmethod(lambda *_: True)
dense_backend = platform.get_attn_backend_cls
platform.get_attn_backend_cls = staticmethod(
    lambda backend, attn_selector_config, **more: dense_backend(
        backend, attn_selector_config._replace(use_sparse=False, kv_cache_dtype="auto"), **more
    )
)


def engine_config(case, folder):
    (folder / "config.json").write_text(json.dumps(case["config"]))
    config = EngineArgs(
        model=str(folder),
        skip_tokenizer_init=True,
        language_model_only=True,
        dtype="bfloat16",
        enforce_eager=True,
        max_model_len=case["max_tokens"],
        max_num_batched_tokens=case["batch_tokens"],
        max_num_seqs=8,
        block_size=case["block_tokens"],
        kv_cache_dtype=case["cache_dtype"],
    ).create_engine_config()
    config.parallel_config.tensor_parallel_size = case["gpus"]
    config.model_config.verify_with_parallel_config(config.parallel_config)
    return config


def join_group(config, folder, gpus):
    if not parallel_state.model_parallel_is_initialized():
        parallel_state.init_distributed_environment(1, 0, f"file://{folder}/group", 0, "gloo")
        parallel_state.initialize_model_parallel(1, 1)
        # Made only if the first model has experts.
        parallel_state._EP = copy.copy(parallel_state.get_tp_group())
    parallel_state.get_tp_group().world_size = gpus


def cache_layers(config):
    current_platform.update_block_size_for_backend(config)
    if hasattr(attn_utils, "get_kv_cache_layer_configs"):
        layers = [attn_utils.get_kv_cache_layer_configs(config)]
        if block_tokens := kv_cache_planning.resolve_mamba_block_size(config, layers):
            config.cache_config.mamba_block_size = block_tokens
        return attn_utils.get_kv_cache_layer_configs(config)
    single_type_kv_cache_manager.register_all_kvcache_specs(config)
    return attn_utils.get_kv_cache_spec(config)


def layout(case, folder):
    config = engine_config(case, folder)
    latent_backend.get_impl_cls().is_sparse = "index_topk" in case["config"]
    kernels = "flashinfer" if case["hopper"] else "triton"
    qwen_gdn_linear_attn._resolve_gdn_prefill_backend = lambda _: ("auto", kernels)
    with set_current_vllm_config(config):
        join_group(config, folder.parent, case["gpus"])
        with set_default_torch_dtype(torch.bfloat16), torch.device("meta"):
            initialize_model(config)
        layers = [cache_layers(config)]
        config.cache_config.kv_cache_layout = "LBHNC"
        groups = kv_cache_planning.get_global_kv_cache_groups(config, layers)

        def pool(cache_bytes):
            return kv_cache_planning.get_kv_cache_configs(config, layers, [cache_bytes], groups)[0]

        def starts(cache_bytes):
            try:
                return bool(pool(cache_bytes))
            except ValueError:
                return False

        cache = pool(case["cache_bytes"])
        tokens, concurrency = kv_cache_utils.get_kv_cache_capacity(config, cache)
        return {
            "blocks": cache.num_blocks,
            "tokens": tokens,
            "concurrency": concurrency,
            "starts": [starts(case["least_bytes"] - 1), starts(case["least_bytes"])],
            "longest_tokens": config.model_config.get_and_verify_max_len(-1),
        }


answers = []
with tempfile.TemporaryDirectory() as scratch:
    for number, case in enumerate(json.load(sys.stdin)):
        folder = Path(scratch, str(number))
        folder.mkdir()
        try:
            answers.append(layout(case, folder))
        except Exception:
            answers.append({"error": traceback.format_exc(limit=-4)})
Path(sys.argv[1]).write_text(json.dumps(answers))
