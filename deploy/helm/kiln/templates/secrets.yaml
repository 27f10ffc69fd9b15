{{- $name := include "kiln.name" . }}
{{- $labels := include "kiln.labels" (list . "daemon") }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-metrics
  labels: {{- $labels | nindent 4 }}
data:
  username: {{ b64enc "prometheus" }}
  {{- if not .Values.metrics.existingSecret }}
  password: {{ include "kiln.metricsToken" . | b64enc }}
  {{- end }}
{{- $tokens := include "kiln.tenantTokens" . | fromJson }}
{{- if and $tokens (not .Values.tokens.existingSecret) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "kiln.tokensSecret" . }}
  labels: {{- $labels | nindent 4 }}
data:
  {{- range $tenant, $token := $tokens }}
  {{ quote $tenant }}: {{ b64enc $token }}
  {{- end }}
{{- end }}
{{- if and .Values.tls.enabled (not .Values.tls.existingSecret) }}
{{- $service := printf "%s.%s" $name .Release.Namespace }}
{{- $names := list (include "kiln.serverName" .) $name $service (print $service ".svc") (print $service ".svc." .Values.proxy.clusterDomain) "localhost" }}
{{- $names = concat $names .Values.tls.extraNames | uniq }}
{{- $old := lookup "v1" "Secret" .Release.Namespace (include "kiln.tlsSecret" .) }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ include "kiln.tlsSecret" . }}
  labels: {{- $labels | nindent 4 }}
  annotations:
    kiln/names: {{ join "," $names | quote }}
data:
  {{- if eq (dig "metadata" "annotations" "kiln/names" "" $old) (join "," $names) }}
  {{- toYaml $old.data | nindent 2 }}
  {{- else }}
  {{- $ca := genCA (print $name " authority") 3650 }}
  {{- $addresses := list "127.0.0.1" }}
  {{- range $names }}
    {{- if regexMatch "^[0-9.]+$" . }}{{ $addresses = append $addresses . }}{{ end }}
  {{- end }}
  {{- $pair := genSignedCert $name $addresses $names 3650 $ca }}
  ca.crt: {{ b64enc $ca.Cert }}
  tls.crt: {{ b64enc $pair.Cert }}
  tls.key: {{ b64enc $pair.Key }}
  {{- end }}
{{- end }}
