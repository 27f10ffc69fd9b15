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
{{- if and .Values.metrics.rules .Values.metrics.serviceMonitor }}
---
# A pod that is on no node is no target, so no scrape fails and KilnDaemonDown is silent.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}-pods
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  groups:
    - name: {{ $name }}-pods
      rules:
        - alert: KilnDaemonMissing
          expr: |
            (count(up{job="kiln", instance=~"{{ .Release.Namespace }}/{{ $name }}-[0-9]+"}) or vector(0))
            < {{ int .Values.replicas }}
          for: 5m
          labels:
            severity: critical
            namespace: {{ quote .Release.Namespace }}
          annotations:
            summary: Only {{ "{{ $value }}" }} of the {{ int .Values.replicas }} daemons of {{ $name }} have a pod on a node
            description: >-
              Calls for the others' workspaces fail. `kubectl -n {{ .Release.Namespace }} describe pods`
              says what they wait for, such as a free GPU.
{{- end }}
