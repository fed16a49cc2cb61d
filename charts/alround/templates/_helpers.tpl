{{- define "alround.name" -}}
{{ printf "%s-operator" (.Release.Name | trunc 54 | trimSuffix "-") }}
{{- end }}

{{- define "alround.selector" -}}
app.kubernetes.io/name: alround-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "alround.labels" -}}
{{ include "alround.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "alround.rayPolicy" -}}
podSelector: &rounds
  matchExpressions:
    - {key: alround.io/round, operator: Exists}
policyTypes: [Ingress]
ingress:
  - from:
      - podSelector: *rounds
      - podSelector:
          matchLabels: {app.kubernetes.io/component: kuberay-operator}
        namespaceSelector:
          matchExpressions:
            - key: kubernetes.io/metadata.name
              operator: In
              values: {{ toJson .Values.networkPolicy.kuberayNamespaces }}
      {{- range .Values.networkPolicy.extraPeers }}
      - {{ toJson . }}
      {{- end }}
{{- end }}

{{/* The chart cannot create a policy in namespaces that are not listed, so the operator does. */}}
{{- define "alround.operatorCreatesPolicies" -}}
{{ if and .Values.networkPolicy.enabled (not .Values.namespaces) }}true{{ end }}
{{- end }}
