{{- if .Values.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "alround.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "alround.labels" . | nindent 4 }}
spec:
  selector: {{- include "alround.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "alround.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson (merge (include "alround.labels" . | fromYaml) .Values.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels: {{- include "alround.selector" . | nindent 6 }}
  endpoints:
    - port: http
      honorLabels: true # `namespace` is the round's, and not the operator's
{{- end }}
