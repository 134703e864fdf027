apiVersion: ullage.dev/v1alpha1
kind: LLMDeployment
metadata:
  name: full
  annotations: {ullage.dev/replan: "1"}
spec:
  model:
    id: Qwen/Qwen3-8B
    revision: main
    servedName: assistant
    tokenSecretRef: {name: hub, key: read}
    cache: {claimName: models}
    dtype: bfloat16
    quantization: fp8
    trustRemoteCode: true
    weightsSize: 9Gi
  context: {maxTokens: 8192, typicalTokens: 1024, maxInputTokens: 6000, maxOutputTokens: 2000}
  capacity: {concurrentRequests: 4, minTokensPerSecond: 5}
  gpu: {products: [L4], count: 1, resourceName: nvidia.com/gpu, memory: 22Gi, reservePercent: 12}
  engine:
    image: registry.example.com/vllm:custom
    version: 0.33.0
    kvCacheDtype: fp8
    enforceEager: true
    cpuOffload: 1Gi
    extraArgs: [--seed=7, --reasoning-parser, qwen3]
    env:
      - {name: GREETING, value: "costs $5, é"}
      - name: VLLM_API_KEY
        valueFrom: {secretKeyRef: {name: engine, key: key, optional: false}}
      - name: VLLM_LOGGING_LEVEL
        valueFrom: {configMapKeyRef: {name: settings, key: level, optional: true}}
      - name: POD_NAME
        valueFrom: {fieldRef: {fieldPath: metadata.name}}
    overrides: {maxNumSeqs: 16, maxNumBatchedTokens: 2048, kvCacheMemory: 4Gi}
    allowUnverifiedPlan: true
  autoscaling:
    minReplicas: 0
    maxReplicas: 4
    targetKVOccupancy: 0.7
    targetQueueDepth: 3
    scaleDownDelay: 10m
    idleTimeout: 1h
    wakeTimeout: 20m
  rollout: {strategy: SurgeOnly, surgeTimeout: 2m, drainTimeout: 90s, maxUnavailable: 25%}
  gateway:
    replicas: 3
    queue: {maxRequests: 200, maxSize: 128Mi, maxWait: 20s}
    limits: {maxBodySize: 8Mi, maxSequences: 16, maxMediaItems: 4, maxPromptLogprobsTokens: 256}
    stallTimeout: 2m
    apiKeySecretRef: {name: keys, key: team-a}
    overflow:
      url: https://api.example.com/v1
      model: large
      apiKeySecretRef: {name: overflow, key: key}
      maxRequestsPerMinute: 30
    networkPolicy:
      enabled: true
      monitoring: {namespace: monitoring, podLabels: {app: prometheus}}
    resources: {requests: {cpu: 200m}, limits: {memory: 1Gi}}
    annotations: {team: search}
    nodeSelector: {pool: web}
    tolerations: &tolerations
      - {key: dedicated, operator: Equal, value: llm, effect: NoExecute, tolerationSeconds: 60}
  remediation: {levers: [expandableSegments, hostMemory, context], maxAttempts: 3}
  podTemplate:
    labels: {team: search}
    annotations: {example.com/owner: search}
    nodeSelector: {nvidia.com/gpu.product: NVIDIA-L4}
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
            - &nodes
              matchExpressions: [{key: pool, operator: NotIn, values: [spot]}]
              matchFields: [{key: metadata.name, operator: NotIn, values: [broken]}]
        preferredDuringSchedulingIgnoredDuringExecution: [{weight: 10, preference: *nodes}]
      podAffinity: &pods
        requiredDuringSchedulingIgnoredDuringExecution:
          - &term
            topologyKey: topology.kubernetes.io/zone
            labelSelector: &selector
              matchLabels: {app: cache}
              matchExpressions: [{key: tier, operator: In, values: [hot]}]
            namespaces: [storage]
            matchLabelKeys: [team]
        preferredDuringSchedulingIgnoredDuringExecution: [{weight: 20, podAffinityTerm: *term}]
      podAntiAffinity: *pods
    tolerations: *tolerations
    topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: DoNotSchedule
        labelSelector: *selector
        minDomains: 2
        matchLabelKeys: [team]
    priorityClassName: serving
    schedulerName: gpu-scheduler
    runtimeClassName: nvidia
    serviceAccountName: models
    imagePullSecrets: [{name: registry}]
    resources: {requests: {cpu: 2}, limits: {memory: 24Gi}}
    volumes:
      - {name: templates, configMap: {name: templates}}
      - {name: certificates, secret: {secretName: certificates}}
      - {name: adapters, persistentVolumeClaim: {claimName: models, readOnly: true}}
      - {name: scratch, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
      - name: bucket
        csi: {driver: bucket.example.com, readOnly: true, volumeAttributes: {name: models}}
    volumeMounts:
      - {name: templates, mountPath: /templates/chat.jinja, subPath: chat.jinja, readOnly: true}
