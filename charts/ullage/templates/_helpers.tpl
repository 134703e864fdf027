{{- define "ullage.name" -}}
{{- if contains "ullage" .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-ullage{{ end -}}
{{- end }}

{{/* For objects outside the release's namespace: two releases may have one name. */}}
{{- define "ullage.clusterName" -}}
{{ include "ullage.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "ullage.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "ullage.selector" -}}
app.kubernetes.io/name: ullage
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: operator
{{- end }}

{{- define "ullage.labels" -}}
{{ include "ullage.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "ullage.agentNamespace" -}}
{{ .Values.agent.namespace | default (printf "%s-agent" (.Release.Namespace | trunc 57)) }}
{{- end }}

{{- define "ullage.agentSelector" -}}
{{ set (include "ullage.selector" . | fromYaml) "app.kubernetes.io/component" "agent" | toYaml }}
{{- end }}

{{- define "ullage.agentLabels" -}}
{{ set (include "ullage.labels" . | fromYaml) "app.kubernetes.io/component" "agent" | toYaml }}
{{- end }}

{{- define "ullage.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "ullage.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
