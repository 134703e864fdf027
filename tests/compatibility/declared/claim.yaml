# The fields that full.yaml rules out.
apiVersion: ullage.dev/v1alpha1
kind: LLMDeployment
metadata: {name: claim}
spec:
  model:
    pvc: {claimName: models, path: qwen}
    configMapRef: {name: config, key: config.json}
  context: {maxTokens: 4096}
  engine:
    version: 0.10.2
    overrides: {gpuMemoryUtilization: 0.88}
  gateway: {enabled: false}
  replicas: 2
