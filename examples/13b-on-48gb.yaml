# A 13B model on one 48 GB card. It seats ten users because their usual request is 1,500 tokens;
# at the full 4,096 it would not. The model is gated: see gated-model.yaml.
apiVersion: ullage.dev/v1alpha1
kind: LLMDeployment
metadata: {name: llama-13b}
spec:
  model:
    id: meta-llama/Llama-2-13b-chat-hf
    tokenSecretRef: {name: hub-token}
  context: {maxTokens: 4096, typicalTokens: 1500}
  capacity: {concurrentRequests: 10}
  gpu: {products: [L40S], count: 1}
