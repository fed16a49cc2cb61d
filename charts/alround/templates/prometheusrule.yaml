{{- /* `helm upgrade --reuse-values` omits the defaults that the previous chart lacked. */ -}}
{{- if (.Values.prometheusRule).enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "alround.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson (merge (include "alround.labels" . | fromYaml) (.Values.prometheusRule.labels | default dict)) }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
