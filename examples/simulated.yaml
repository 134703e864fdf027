# What `make demo` applies: Qwen3-8B on the simulated engine in images/simulated-engine, which
# needs no GPU. The plan is real. The engine's speed and answers are invented.
apiVersion: ullage.dev/v1alpha1
kind: LLMDeployment
metadata:
  name: chat
spec:
  model:
    id: Qwen/Qwen3-8B
  context:
    maxTokens: 8192
    typicalTokens: 2048
  autoscaling:
    minReplicas: 1
    maxReplicas: 3
  engine:
    image: simulated-engine
    version: 0.33.0
    env:
      - {name: SIMULATED_WEIGHTS_BYTES, value: 15.27Gi}
      - {name: SIMULATED_KV_BYTES_PER_TOKEN, value: 144Ki}
  podTemplate:
    resources:
      requests: {cpu: 50m, memory: 64Mi, ephemeral-storage: 10Mi}
