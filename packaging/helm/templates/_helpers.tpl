{{- define "restante.name" -}}
{{ ternary .Release.Name (printf "%s-restante" .Release.Name) (contains "restante" .Release.Name) }}
{{- end }}

{{- define "restante.selector" -}}
app.kubernetes.io/name: restante
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "restante.metadata" -}}
name: {{ include "restante.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "restante.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
