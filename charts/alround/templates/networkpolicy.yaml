{{- if .Values.networkPolicy.enabled }}
{{- range .Values.namespaces | default (list .Release.Namespace) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $.Release.Name }}-ray
  namespace: {{ quote . }}
  labels: {{- include "alround.labels" $ | nindent 4 }}
spec: {{- include "alround.rayPolicy" $ | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- end }}
