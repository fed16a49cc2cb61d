{{- $settings := pick .Values "namespaces" "defaults" "rayVersion" }}
{{- $settings = merge $settings (dict "leaseNamespace" .Release.Namespace "host" "0.0.0.0" "port" 8080) }}
{{- if include "alround.operatorCreatesPolicies" . }}
{{- $_ := set $settings "networkPolicy" (include "alround.rayPolicy" . | fromYaml) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "alround.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "alround.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "alround.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "alround.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "alround.name" . }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ required "set `image` to the operator's image: docs/kubernetes.md shows how to build it" .Values.image | quote }}
          command: [alround-operator]
          env:
            - name: ALROUND_SETTINGS
              value: {{ toJson $settings | quote }}
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
