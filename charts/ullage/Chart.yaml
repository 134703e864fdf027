apiVersion: v2
name: ullage
description: Sizes and scales vLLM from one GPU memory budget
type: application
version: 0.1.0
appVersion: 0.1.0
# The engines' preStop pause uses the sleep action.
kubeVersion: ">=1.30.0-0"
keywords: [vllm, llm, gpu, operator]
