{{- $name := include "kiln.name" . }}
{{- $labels := merge (include "kiln.labels" (list . "daemon") | fromYaml) .Values.metrics.labels }}
{{- if .Values.metrics.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "kiln.selector" (list . "daemon") | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.metrics.interval }}
      basicAuth:
        username: {name: {{ $name }}-metrics, key: username}
        password: {name: {{ include "kiln.metricsSecret" . | quote }}, key: password}
      relabelings:
        # The alert rules look for this job's daemons even if they have never answered.
        - {action: replace, replacement: kiln, targetLabel: job}
        # A daemon keeps its name, but not its address.
        - action: replace
          sourceLabels: [__meta_kubernetes_namespace, __meta_kubernetes_pod_name]
          separator: /
          targetLabel: instance
{{- end }}
{{- if .Values.metrics.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}
