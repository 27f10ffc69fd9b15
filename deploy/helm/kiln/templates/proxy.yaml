{{- if .Values.proxy.enabled }}
{{- $name := print (include "kiln.name" .) "-proxy" }}
{{- $labels := include "kiln.labels" (list . "proxy") }}
{{- $selector := include "kiln.selector" (list . "proxy") }}
{{- $main := .Files.Get "files/nginx.conf" }}
{{- $site := include "kiln.site" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
data:
  nginx.conf: | {{- $main | nindent 4 }}
  {{- $site | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ int .Values.proxy.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        checksum/config: {{ list $main $site .Values.tls | toJson | sha256sum | quote }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ include "kiln.terminationSeconds" . }}
      {{- range $key, $value := merge (pick .Values.proxy "nodeSelector" "tolerations") (pick .Values "priorityClassName" "imagePullSecrets") }}
      {{- with $value }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $selector | nindent 14 }}
      securityContext:
        {{- include "kiln.podSecurity" 101 | nindent 8 }}
        # A call to a daemon whose node has gone ends after a minute, not two hours.
        sysctls:
          - {name: net.ipv4.tcp_keepalive_time, value: "30"}
          - {name: net.ipv4.tcp_keepalive_intvl, value: "10"}
          - {name: net.ipv4.tcp_keepalive_probes, value: "3"}
      containers:
        - name: nginx
          image: {{ printf "%s:%s" .Values.proxy.image.repository .Values.proxy.image.tag | quote }}
          imagePullPolicy: {{ .Values.proxy.image.pullPolicy }}
          # nginx must be told the DNS server, whose Service has no one name in all clusters.
          # The image's stop signal is SIGQUIT, on which nginx lets its calls finish.
          command:
            - sh
            - -ec
            - |
              awk '/^nameserver [0-9]+\./ { print "resolver", $2, "valid=2s;"; exit }' \
                /etc/resolv.conf > /var/cache/nginx/resolver.conf
              exec "$0" "$@"
          args: [nginx, -c, /etc/kiln-proxy/nginx.conf, -e, stderr, -g, "daemon off; pid /var/cache/nginx/nginx.pid; error_log stderr warn;"]
          ports:
            - {name: grpc, containerPort: 7450}
          resources: {{- toYaml .Values.proxy.resources | nindent 12 }}
          securityContext: {{- include "kiln.containerSecurity" . | nindent 12 }}
          # Not the daemons' health: with none of them up, the proxy's error says more than no answer.
          readinessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 5
          livenessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 15
          lifecycle:
            # Until the Service sends it no more connections.
            preStop:
              sleep:
                seconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/kiln-proxy, readOnly: true}
            - {name: scratch, mountPath: /var/cache/nginx}
            {{- if .Values.tls.enabled }}
            - {name: tls, mountPath: /etc/kiln-tls, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ $name }}
            items:
              - {key: nginx.conf, path: nginx.conf}
              {{- range $key, $_ := fromYaml $site }}
              - {key: {{ $key }}, path: site/{{ $key }}}
              {{- end }}
        - name: scratch
          emptyDir: {}
        {{- if .Values.tls.enabled }}
        - name: tls
          secret:
            secretName: {{ include "kiln.tlsSecret" . | quote }}
            defaultMode: 0440
        {{- end }}
{{- end }}
