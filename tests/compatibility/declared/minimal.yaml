apiVersion: ullage.dev/v1alpha1
kind: LLMDeployment
metadata: {name: minimal}
spec:
  model: {id: Qwen/Qwen3-8B}
  context: {maxTokens: 8192}
