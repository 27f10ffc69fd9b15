{{/* What nginx.conf includes from site/. The files of that name in deploy/nginx explain it. */}}
{{- define "kiln.site" -}}
{{- $name := include "kiln.name" . }}
{{- $domain := printf "%s.svc.%s" .Release.Namespace .Values.proxy.clusterDomain -}}
workspaces.conf: |
  {{- range until (int .Values.replicas) }}
  server {{ $name }}-{{ . }}.{{ $domain }}:7450 max_fails=0;
  {{- end }}
runs.conf: |
  include /var/cache/nginx/resolver.conf;
  server {{ $name }}-daemons.{{ $domain }}:7450 resolve fail_timeout=5s;
listen.conf: |
  listen 7450 {{ if .Values.tls.enabled }}ssl {{ end }}so_keepalive=30s:10s:3;
  {{- if .Values.tls.enabled }}
  ssl_certificate /etc/kiln-tls/tls.crt;
  ssl_certificate_key /etc/kiln-tls/tls.key;
  set $daemon_scheme grpcs;
  grpc_ssl_name {{ include "kiln.serverName" . }};
  grpc_ssl_trusted_certificate /etc/kiln-tls/ca.crt;
  grpc_ssl_verify on;
  grpc_ssl_verify_depth 4;
  {{- else }}
  set $daemon_scheme grpc;
  {{- end }}
{{- end }}
