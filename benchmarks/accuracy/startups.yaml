# What vLLM logged when it started on real GPUs. A model transcribed the figures from the public logs
# that each study names. llm-d-planner's are under Apache-2.0.
#
# A study's `settings` hold for each of its start-ups that does not state its own. A setting that is
# absent was not logged, so the version's default is assumed. `geometry_of` names a model of the same
# dimensions whose config stands in, and which says nothing about the weights.
#
# `logged` is for one GPU: [weights GiB, KV cache GiB, CUDA graphs GiB, cache tokens, concurrency].

# The constants in sizing/calibration.py are fitted to these.
fitted:
  planner:
    source: github.com/llm-d-incubation/llm-d-planner accuracy/results/v0.19.0/logs/
    settings: {engine_version: 0.19.0, gpu: NVIDIA-H100-80GB-HBM3, tensor_parallel: 1, gpu_memory_utilization: 0.95, max_model_len: 8192, max_num_seqs: 1024, max_num_batched_tokens: 8192, dtype: bfloat16}
    startups:
      1: {logged: [12.56, 61.66, 0.89, 126256, 15.41], model: codellama/CodeLlama-7b-hf, geometry_of: meta-llama/Llama-2-7b-hf,
          log: codellama-codellama-7b-h--h100-80gb--tp1pp1dp1--8192.log (git blob c0dada630aed)}
      2: {logged: [29.43, 43.61, 1.57, 1505552, 183.78], model: deepseek-ai/DeepSeek-V2-Lite-Chat, geometry_of: deepseek-ai/DeepSeek-V2-Lite,
          log: deepseek-ai-deepseek-v2---h100-80gb--tp1pp1dp1--8192.log (git blob a83b1e911f5a)}
      3: {logged: [33.88, 37.28, 1.79, 244304, 29.82], model: RedHatAI/Llama-3.3-70B-Instruct-fp8-dynamic, geometry_of: meta-llama/Llama-3.3-70B-Instruct, quantization: compressed-tensors, tensor_parallel: 2,
          log: fp8dyn-llama-3-3-70b--h100-80gb--tp2pp1dp1--8192.log (git blob aa082fdb2d85)}
      4: {logged: [16.96, 54.09, 1.66, 708992, 86.55], model: RedHatAI/Llama-3.3-70B-Instruct-fp8-dynamic, geometry_of: meta-llama/Llama-3.3-70B-Instruct, quantization: compressed-tensors, tensor_parallel: 4,
          log: fp8dyn-llama-3-3-70b--h100-80gb--tp4pp1dp1--8192.log (git blob b4c1e0191149)}
      5: {logged: [8.14, 64.64, 0.81, 1210304, 147.74], model: RedHatAI/Qwen2.5-7B-Instruct-fp8-dynamic, geometry_of: Qwen/Qwen2.5-7B-Instruct, quantization: compressed-tensors,
          log: fp8dyn-redhatai-qwen2-5---h100-80gb--tp1pp1dp1--8192.log (git blob d62dbe3d22e1)}
      10: {logged: [51.45, 19.53, 1.14, 36560, 4.46], model: google/gemma-3-27b-it,
          log: google-gemma-3-27b-it--h100-80gb--tp1pp1dp1--8192.log (git blob df5015990ce5)}
      12: {logged: [15.91, 55.44, 0.94, 129760, 15.84], model: google/gemma-7b,
          log: google-gemma-7b--h100-80gb--tp1pp1dp1--8192.log (git blob c939bdb35b7d)}
      17: {logged: [14.99, 58.11, 0.91, 952032, 116.21], model: meta-llama/Llama-3.1-8B-Instruct, kv_cache_dtype: fp8,
          log: meta-llama---h100-80gb--tp1pp1dp1--8192-dtbf16-kvfp8.log (git blob 34335fc32284)}
      18: {logged: [14.99, 58.11, 0.91, 476000, 58.11], model: meta-llama/Llama-3.1-8B-Instruct,
          log: meta-llama-llama---h100-80gb--tp1pp1dp1--8192-dtbf16.log (git blob e841387e6af4)}
      19: {logged: [8.49, 64.61, 0.87, 529248, 64.61], model: meta-llama/Llama-3.1-8B-Instruct, quantization: fp8,
          log: meta-llama-llama-3---h100-80gb--tp1pp1dp1--8192-qfp8.log (git blob 021c16e78795)}
      20: {logged: [14.99, 58.11, 0.91, 476016, 58.11], model: meta-llama/Llama-3.1-8B-Instruct, dtype: float16,
          log: meta-llama-llama-3--h100-80gb--tp1pp1dp1--8192-dtf16.log (git blob fad4f960a676)}
      21: {logged: [29.98, 42.8, 0.79, 175296, 21.4], model: meta-llama/Llama-3.1-8B-Instruct, dtype: float32,
          log: meta-llama-llama-3--h100-80gb--tp1pp1dp1--8192-dtf32.log (git blob 631146f332fa)}
      22: {logged: [14.99, 58.11, 0.91, 476016, 232.43], model: meta-llama/Llama-3.1-8B-Instruct, max_model_len: 2048,
          log: meta-llama-llama-3-1-8b---h100-80gb--tp1pp1dp1--2048.log (git blob 9492899ca572)}
      23: {logged: [14.99, 58.11, 0.91, 476016, 116.21], model: meta-llama/Llama-3.1-8B-Instruct, max_model_len: 4096,
          log: meta-llama-llama-3-1-8b---h100-80gb--tp1pp1dp1--4096.log (git blob ce8c97000e39)}
      26: {logged: [7.51, 63.76, 0.76, 1044688, 127.53], model: meta-llama/Llama-3.1-8B-Instruct, tensor_parallel: 2,
          log: meta-llama-llama-3-1-8b---h100-80gb--tp2pp1dp1--8192.log (git blob 18e1877a1c95)}
      27: {logged: [3.77, 67.44, 0.67, 2209792, 269.75], model: meta-llama/Llama-3.1-8B-Instruct, tensor_parallel: 4,
          log: meta-llama-llama-3-1-8b---h100-80gb--tp4pp1dp1--8192.log (git blob 545c678ce1a4)}
      28: {logged: [14.99, 58.11, 0.91, 476016, 29.05], model: meta-llama/Llama-3.1-8B-Instruct, max_model_len: 16384,
          log: meta-llama-llama-3-1-8b--h100-80gb--tp1pp1dp1--16384.log (git blob 8c91a116eef8)}
      29: {logged: [14.99, 58.11, 0.91, 476016, 14.53], model: meta-llama/Llama-3.1-8B-Instruct, max_model_len: 32768,
          log: meta-llama-llama-3-1-8b--h100-80gb--tp1pp1dp1--32768.log (git blob 4bfea5d3f1e0)}
      30: {logged: [53.12, 16.75, 1.13, 365968, 44.68], model: meta-llama/Llama-4-Scout-17B-16E-Instruct, tensor_parallel: 4,
          log: meta-llama-llama-4-scout--h100-80gb--tp4pp1dp1--8192.log (git blob bf98beb997ba)}
      41: {logged: [7.01, 59.32, 1.55, 2591776, 316.07], model: openai/gpt-oss-20b, quantization: mxfp4, tensor_parallel: 2, gpu_memory_utilization: 0.9,
          log: openai-gpt-oss-20b--h100-80gb--tp2pp1dp1--8192.log (git blob c1d2580f0d40)}
      43: {logged: [14.25, 58.53, 0.86, 2192000, 267.58], model: Qwen/Qwen2.5-7B-Instruct, kv_cache_dtype: fp8,
          log: qwen-qwen2---h100-80gb--tp1pp1dp1--8192-dtbf16-kvfp8.log (git blob 2f58cb267550)}
      45: {logged: [14.25, 58.53, 0.87, 1096000, 133.79], model: Qwen/Qwen2.5-7B-Instruct,
          log: qwen-qwen2-5-7b-i--h100-80gb--tp1pp1dp1--8192-dtbf16.log (git blob 472a90e9fe55)}
      46: {logged: [14.25, 58.53, 0.87, 1095968, 66.89], model: Qwen/Qwen2.5-7B-Instruct, max_model_len: 16384,
          log: qwen-qwen2-5-7b-instruc--h100-80gb--tp1pp1dp1--16384.log (git blob 268d69a4ce75)}
      47: {logged: [14.25, 58.53, 0.87, 1096000, 33.45], model: Qwen/Qwen2.5-7B-Instruct, max_model_len: 32768,
          log: qwen-qwen2-5-7b-instruc--h100-80gb--tp1pp1dp1--32768.log (git blob 91c99abbacaa)}
      48: {logged: [14.25, 58.53, 0.87, 1096000, 535.16], model: Qwen/Qwen2.5-7B-Instruct, max_model_len: 2048,
          log: qwen-qwen2-5-7b-instruct--h100-80gb--tp1pp1dp1--2048.log (git blob 17452850ae00)}
      49: {logged: [14.25, 58.53, 0.87, 1096000, 267.58], model: Qwen/Qwen2.5-7B-Instruct, max_model_len: 4096,
          log: qwen-qwen2-5-7b-instruct--h100-80gb--tp1pp1dp1--4096.log (git blob 1f6803734330)}
      50: {logged: [7.12, 63.84, 0.71, 2390592, 291.82], model: Qwen/Qwen2.5-7B-Instruct, tensor_parallel: 2,
          log: qwen-qwen2-5-7b-instruct--h100-80gb--tp2pp1dp1--8192.log (git blob 01a574fce484)}
      51: {logged: [3.55, 67.34, 0.64, 5043280, 615.63], model: Qwen/Qwen2.5-7B-Instruct, tensor_parallel: 4,
          log: qwen-qwen2-5-7b-instruct--h100-80gb--tp4pp1dp1--8192.log (git blob 884fc6de6216)}
      52: {logged: [56.88, 15.41, 1.41, 168288, 20.54], model: Qwen/Qwen3-30B-A3B,
          log: qwen-qwen3-30b-a3b--h100-80gb--tp1pp1dp1--8192.log (git blob 98b73b84c226)}
      53: {logged: [15.27, 57.5, 0.96, 418688, 51.11], model: Qwen/Qwen3-8B,
          log: qwen-qwen3-8b--h100-80gb--tp1pp1dp1--8192.log (git blob 887a9563dd35)}
      54: {logged: [33.88, 37.28, 1.85, 244304, 29.82], model: RedHatAI/Llama-3.3-70B-Instruct-quantized.w8a8, geometry_of: meta-llama/Llama-3.3-70B-Instruct, quantization: compressed-tensors, tensor_parallel: 2,
          log: redhatai-llama-3-3-70b-i--h100-80gb--tp2pp1dp1--8192.log (git blob 9d6f12d821be)}
      55: {logged: [5.38, 67.71, 0.96, 554704, 67.71], model: RedHatAI/Meta-Llama-3.1-8B-Instruct-quantized.w4a16, geometry_of: meta-llama/Llama-3.1-8B-Instruct, quantization: gptq_marlin, dtype: float16,
          log: w4a16-redhatai-lla--h100-80gb--tp1pp1dp1--8192-dtf16.log (git blob 94e136a060fa)}
      58: {logged: [8.49, 64.6, 0.94, 529200, 64.6], model: RedHatAI/Meta-Llama-3.1-8B-Instruct-quantized.w8a8, geometry_of: meta-llama/Llama-3.1-8B-Instruct, quantization: compressed-tensors, dtype: float16,
          log: w8a8-redhatai-llam--h100-80gb--tp1pp1dp1--8192-dtf16.log (git blob 377519636f11)}
      59: {logged: [8.14, 64.64, 0.88, 1210272, 147.74], model: RedHatAI/Qwen2.5-7B-Instruct-quantized.w8a8, geometry_of: Qwen/Qwen2.5-7B-Instruct, quantization: compressed-tensors,
          log: w8a8-redhatai-qwen2-5-7b--h100-80gb--tp1pp1dp1--8192.log (git blob b8bd2a34ec66)}
  planner-versions:
    source: github.com/llm-d-incubation/llm-d-planner accuracy/results/version-sweep/runs/
    settings: {gpu: NVIDIA-H100-80GB-HBM3, model: Qwen/Qwen3-14B, tensor_parallel: 1, gpu_memory_utilization: 0.95, max_model_len: 8192, dtype: auto}
    startups:
      1: {logged: [27.52, 41.94, null, 274848, 33.55], engine_version: 0.15.0,
          log: qwen3-14b-vllm-v0-15-0--h100-80gb--tp1pp1dp1--8192.json @a95e9f62e5de}
      2: {logged: [27.52, 41.94, null, 274848, 33.55], engine_version: 0.16.0,
          log: qwen3-14b-vllm-v0-16-0--h100-80gb--tp1pp1dp1--8192.json @a95e9f62e5de}
      3: {logged: [27.52, 45.34, null, 297152, 36.27], engine_version: 0.17.0,
          log: qwen3-14b-vllm-v0-17-0--h100-80gb--tp1pp1dp1--8192.json @a95e9f62e5de}
      4: {logged: [27.52, 45.23, null, 296400, 36.18], engine_version: 0.18.0,
          log: qwen3-14b-vllm-v0-18-0--h100-80gb--tp1pp1dp1--8192.json @a95e9f62e5de}
  llmd-table:
    source: github.com/llm-d-incubation/llm-d-planner docs/empirical-vllm-memory-results.md @e50305af90f0
    settings: {engine_version: 0.11.0, gpu: NVIDIA-H100-80GB-HBM3, tensor_parallel: 1, gpu_memory_utilization: 0.9, max_model_len: 16000}
    startups:
      1: {logged: [13.47, 50.28, 0.39], model: openai/gpt-oss-20b}
      3: {logged: [33.88, 32.0, -0.42], model: RedHatAI/Llama-3.3-70B-Instruct-FP8-dynamic, geometry_of: meta-llama/Llama-3.3-70B-Instruct, tensor_parallel: 2}
      4: {logged: [14.99, 51.38, -0.45], model: meta-llama/Llama-3.1-8B-Instruct}
      5: {logged: [1.12, 64.45, 0.1], model: Qwen/Qwen3-0.6B}
      6: {logged: [61.03, 4.45, -0.88], model: Qwen/Qwen3-32B}
      7: {logged: [30.59, 34.49, -0.33], model: Qwen/Qwen3-32B, tensor_parallel: 2}
  nemotron:
    source: github.com/NVIDIA-NeMo/Nemotron usage-cookbook/Nemotron-3-Nano/vllm_cookbook.ipynb (git blob 419fffe9ffde)
    settings: {engine_version: 0.12.0, gpu: NVIDIA-H100-80GB-HBM3, model: nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16, tensor_parallel: 1, gpu_memory_utilization: 0.9, max_model_len: 262144, max_num_batched_tokens: 16384, dtype: bfloat16}
    startups:
      2: {logged: [58.9076, 7.37, 1.39, 257280, 4.82]}
  t4-lab:
    source: github.com/mrefaat87/vLLM-Inference-Lab
    settings: {engine_version: 0.17.1, gpu: Tesla-T4, geometry_of: Qwen/Qwen2.5-7B-Instruct, tensor_parallel: 1, gpu_memory_utilization: 0.9, max_model_len: 2048, max_num_batched_tokens: 2048, dtype: float16}
    startups:
      1: {logged: [8.31, 4.21, null, 78848, 38.5], model: Qwen/Qwen2.5-7B-Instruct-GPTQ-Int8, quantization: gptq, enforce_eager: true,
          log: stage2_exp1_server_logs.txt (git blob 7d569f539502)}
      2: {logged: [5.2, 6.83, 0.83, 127840, 62.42], model: Qwen/Qwen2.5-7B-Instruct-AWQ, quantization: awq_marlin,
          log: stage2_exp23_server_logs.txt (git blob d3c95c95d5f3)}
  mlops-b:
    source: github.com/kolyangg/mlops-assignment logs/
    settings: {engine_version: 0.10.2, gpu: NVIDIA-H100-80GB-HBM3, model: Qwen/Qwen3-30B-A3B-Instruct-2507, tensor_parallel: 1, gpu_memory_utilization: 0.9, max_num_batched_tokens: 8192, dtype: bfloat16}
    startups:
      1: {logged: [56.9342, 8.68, 0.69, 94784, 15.43], max_model_len: 6144,
          log: vllm.log (git blob 143ae3cf6f72)}
      2: {logged: [56.9342, 8.68, 0.69, 94784, 23.14], max_model_len: 4096,
          log: vllm.log (git blob d7cc27dc0a3b)}
  a100-cml:
    source: github.com/dennislee22/vLLM-benchmarking log/
    settings: {engine_version: 0.10.1, gpu: NVIDIA-A100-SXM4-80GB, model: Qwen/Qwen2-7B-Instruct, tensor_parallel: 2, gpu_memory_utilization: 0.5, max_model_len: 16384, max_num_batched_tokens: 2048, dtype: bfloat16}
    startups:
      1: {logged: [17.2217, 45.32, 1.88, 2640144, 284.25], model: openai/gpt-oss-120b, quantization: mxfp4, tensor_parallel: 4, gpu_memory_utilization: 0.8,
          log: vllm-120B-4gpuA10080GB-0.8GRAM-diff-nodes.log (git blob b46f9f4a113d)}
      2: {logged: [14.2488, 5.01, 0.5, 93872, 5.73], geometry_of: Qwen/Qwen2-7B, tensor_parallel: 1, gpu_memory_utilization: 0.25,
          log: vllm-7B-1gpuA10080GB-0.25GRAM.log}
      3: {logged: [14.2488, 24.83, 0.5, 464848, 28.37], geometry_of: Qwen/Qwen2-7B, tensor_parallel: 1,
          log: vllm-7B-1gpuA10080GB-0.5GRAM.log}
      4: {logged: [7.1217, 11.03, 1.0, 412944, 25.2], gpu: NVIDIA-A100-SXM4-40GB, geometry_of: Qwen/Qwen2-7B,
          log: vllm-7B-2gpuA10040GB-0.5GRAM-diff-nodes.log}
      5: {logged: [7.1217, 12.02, 0.65, 450192, 27.48], geometry_of: Qwen/Qwen2-7B, gpu_memory_utilization: 0.25,
          log: vllm-7B-2gpuA10080GB-0.25GRAM-same-node.log}
      6: {logged: [7.1217, 31.83, 0.65, 1192160, 72.76], geometry_of: Qwen/Qwen2-7B,
          log: vllm-7B-2gpuA10080GB-0.5GRAM-same-node.log}
  h200-next:
    source: a start-up log in a public repository (name not recorded)
    settings: {engine_version: 0.10.2, gpu: NVIDIA-H200, model: Qwen/Qwen3-Next-80B-A3B-Instruct, tensor_parallel: 2, gpu_memory_utilization: 0.9, max_model_len: 262144, max_num_batched_tokens: 8192, dtype: bfloat16}
    startups:
      1: {logged: [74.2812, 44.59, 2.37, 973760, 14.77]}
  4090-coldwarm:
    source: a start-up log in a public repository (name not recorded)
    settings: {engine_version: 0.32.0, gpu: NVIDIA-GeForce-RTX-4090, model: Qwen/Qwen3-8B, tensor_parallel: 1, gpu_memory_utilization: 0.9, max_model_len: 32768, max_num_seqs: 256, max_num_batched_tokens: 2048, dtype: bfloat16}
    startups:
      1: {logged: [15.27, 5.01, 0.23, 36480, 1.11], compile_cache: warm}
      2: {logged: [15.27, 4.01], compile_cache: cold}
      3: {logged: [15.27, 5.43], enforce_eager: true}
      4: {logged: [15.27, 4.48], gpu_memory_utilization: 0.92, compile_cache: cold}
      5: {logged: [15.27, 5.48], gpu_memory_utilization: 0.92, compile_cache: warm}

# Found after the formulas were written, and never fitted.
further:
  gce-a100:
    source: github.com/ilseokoh/vllm-gce (the repository that the page tells its reader to clone)
    settings: {engine_version: 0.15.1, gpu: NVIDIA-A100-SXM4-40GB, model: meta-llama/Llama-3.1-8B-Instruct, tensor_parallel: 1, gpu_memory_utilization: 0.9, max_model_len: 131072, max_num_batched_tokens: 8192, enforce_eager: true}
    startups:
      1: {logged: [14.99, 19.28]}
  coldstart:
    source: "github.com/alexostapiuk11/coldstart-recon-worker, notes on its captures (utilization left at the default, which is 0.92 although the notes say 0.9)"
    settings: {engine_version: 0.27.1, gpu: NVIDIA-GeForce-RTX-4090, model: Qwen/Qwen3-8B, tensor_parallel: 1, gpu_memory_utilization: 0.92, max_model_len: 8192, compile_cache: cold}
    startups:
      1: {logged: [15.27, 4.92]}
  two-gpus:
    source: "a public repository (name not recorded): an article on Qwen3-32B over two GPUs (version told from the log's line numbers, GPU from its memory and architecture)"
    settings: {engine_version: 0.27.1, gpu: NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition, model: Qwen/Qwen3-32B, tensor_parallel: 2, gpu_memory_utilization: 0.426, max_model_len: 32768}
    startups:
      1: {logged: [30.59, 8.22]}
  mininfra:
    source: github.com/TCSo/minInfra chapters/05-moving-to-a-cloud-gpu-cluster
    settings: {engine_version: 0.29.0, gpu: NVIDIA-A10G, model: Qwen/Qwen3-8B-FP8, quantization: fp8, tensor_parallel: 1, gpu_memory_utilization: 0.92, max_model_len: 32768, kv_cache_dtype: fp8, compile_cache: cold}
    startups:
      1: {logged: [8.9, 9.36]}
  llm-in-production:
    source: github.com/zuramai/llm-in-production ch17 (run with VLLM_USE_FLASHINFER_SAMPLER=0)
    settings: {engine_version: 0.33.0, gpu: NVIDIA-GeForce-RTX-3090, model: Qwen/Qwen3-8B-AWQ, geometry_of: Qwen/Qwen3-8B, quantization: awq, tensor_parallel: 1, gpu_memory_utilization: 0.8, max_model_len: 16384}
    startups:
      1: {logged: [5.71, 11.28], compile_cache: cold}
      2: {logged: [5.71, 12.17], compile_cache: warm}
  rtx5090:
    source: "a public repository (name not recorded): a record of setting up a server with the official image"
    settings: {engine_version: 0.33.0, gpu: NVIDIA-GeForce-RTX-5090, model: Qwen/Qwen3-8B, tensor_parallel: 1, gpu_memory_utilization: 0.85, max_model_len: 8192, compile_cache: cold}
    startups:
      1: {logged: [15.27, 9.49]}

# Dimensions of the models that Ullage's catalog lacks, from their makers' config.json. `like` starts
# from a model of the catalog.
models:
  Qwen/Qwen2-7B: {like: Qwen/Qwen2.5-7B}
  Qwen/Qwen3-8B-FP8:
    {like: Qwen/Qwen3-8B, quantization_config: {quant_method: fp8, weight_block_size: [128, 128]}}
  deepseek-ai/DeepSeek-V2-Lite:
    {model_type: deepseek_v2, dtype: bfloat16, num_hidden_layers: 27, hidden_size: 2048, vocab_size: 102400,
     num_attention_heads: 16, kv_lora_rank: 512, q_lora_rank: null, qk_nope_head_dim: 128, qk_rope_head_dim: 64,
     v_head_dim: 128, intermediate_size: 10944, first_k_dense_replace: 1, moe_intermediate_size: 1408,
     n_routed_experts: 64, n_shared_experts: 2, num_experts_per_tok: 6, max_position_embeddings: 163840,
     rope_scaling: {type: yarn, factor: 40, original_max_position_embeddings: 4096}}
  nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16:
    {model_type: nemotron_h, dtype: bfloat16, num_hidden_layers: 52, hidden_size: 2688, vocab_size: 131072,
     hybrid_override_pattern: "MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME",
     num_attention_heads: 32, num_key_value_heads: 2, head_dim: 128, max_position_embeddings: 262144,
     mamba_num_heads: 64, mamba_head_dim: 64, ssm_state_size: 128, n_groups: 8, conv_kernel: 4,
     mamba_ssm_cache_dtype: float32, intermediate_size: 1856, moe_intermediate_size: 1856,
     moe_shared_expert_intermediate_size: 3712, n_routed_experts: 128, n_shared_experts: 1, num_experts_per_tok: 6}
