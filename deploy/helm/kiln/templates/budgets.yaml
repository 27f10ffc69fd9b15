{{- if .Values.disruptionBudget.enabled }}
{{- range ternary (list "daemon" "proxy") (list "daemon") .Values.proxy.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "kiln.name" $ }}-{{ . }}
  labels: {{- include "kiln.labels" (list $ .) | nindent 4 }}
spec:
  maxUnavailable: {{ eq . "daemon" | ternary $.Values.disruptionBudget.maxUnavailable 1 | toJson }}
  # A pod whose card is broken must not keep its node from being drained for repair.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "kiln.selector" (list $ .) | nindent 6 }}
{{- end }}
{{- end }}
