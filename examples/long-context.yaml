# Three requests of 100,000 tokens at once on one 48 GB card. That takes the FP8 cache: a 16-bit
# one seats a single request. The model is gated: see gated-model.yaml.
apiVersion: ullage.dev/v1alpha1
kind: LLMDeployment
metadata: {name: long-context}
spec:
  model:
    id: meta-llama/Llama-3.1-8B-Instruct
    tokenSecretRef: {name: hub-token}
  context: {maxTokens: 100000}
  capacity: {concurrentRequests: 3}
  gpu: {products: [L40S], count: 1}
  engine: {kvCacheDtype: fp8}
