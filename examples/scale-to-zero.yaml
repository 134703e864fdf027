# An idle model gives its GPU back. The next request waits at the gateway until it is up again, so
# give clients a timeout above status.measured.startUpSeconds.
# chat-cache is a ReadWriteMany claim of about 40Gi, which keeps the weights and the compile cache.
apiVersion: ullage.dev/v1alpha1
kind: LLMDeployment
metadata: {name: chat}
spec:
  model:
    id: Qwen/Qwen3-8B
    cache: {claimName: chat-cache}
  context: {maxTokens: 8192}
  autoscaling: {minReplicas: 0, maxReplicas: 4, idleTimeout: 10m}
