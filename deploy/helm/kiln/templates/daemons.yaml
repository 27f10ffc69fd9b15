{{- $name := include "kiln.name" . }}
{{- $labels := include "kiln.labels" (list . "daemon") }}
{{- $config := include "kiln.config" . }}
{{- $resources := deepCopy .Values.resources }}
{{- if .Values.gpu.count }}
{{- $resources = mergeOverwrite $resources (dict "limits" (dict .Values.gpu.resource .Values.gpu.count)) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
data:
  kilnd.toml: | {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  serviceName: {{ $name }}-daemons
  replicas: {{ int .Values.replicas }}
  podManagementPolicy: Parallel
  updateStrategy:
    type: {{ .Values.updateStrategy }}
  selector:
    matchLabels: {{- include "kiln.selector" (list . "daemon") | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        # The chart's certificate is made anew when these change.
        checksum/tls: {{ list .Values.tls .Values.proxy.clusterDomain | toJson | sha256sum | quote }}
        {{- if .Values.restartOnChange }}
        checksum/config: {{ sha256sum $config | quote }}
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      # kilnd takes variables that begin with KILN_ for its flags.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ include "kiln.terminationSeconds" . }}
      {{- range $key, $value := pick .Values "runtimeClassName" "priorityClassName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      securityContext:
        {{- include "kiln.podSecurity" 10001 | nindent 8 }}
        # Otherwise each mount lets the group write to every file of the cache, and kilnd will not
        # load machine code from such a file.
        fsGroupChangePolicy: OnRootMismatch
        {{- with .Values.supplementalGroups }}
        supplementalGroups: {{ toJson . }}
        {{- end }}
      containers:
        - name: kilnd
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [--config, /etc/kiln/kilnd.toml]
          env:
            # NVIDIA's runtime brings in the Vulkan driver only for `graphics`.
            - name: NVIDIA_DRIVER_CAPABILITIES
              value: compute,graphics,utility
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7450}
            - {name: metrics, containerPort: 9450}
          resources: {{- toYaml $resources | nindent 12 }}
          securityContext: {{- include "kiln.containerSecurity" . | nindent 12 }}
          # Kubernetes' own gRPC probe cannot speak TLS.
          startupProbe:
            exec:
              command: [kiln, health]
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          readinessProbe:
            exec:
              command: [kiln, health]
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          # "is not serving" passes too. A daemon reopens a lost device, and exits if it cannot.
          livenessProbe:
            exec:
              command: [sh, -c, 'said=$(kiln health 2>&1); echo "$said"; case $said in *serving*) ;; *) exit 1 ;; esac']
            periodSeconds: 15
            timeoutSeconds: 5
            failureThreshold: 4
          lifecycle:
            preStop:
              sleep:
                seconds: {{ int .Values.drain.delaySeconds }}
          volumeMounts:
            - {name: config, mountPath: /etc/kiln, readOnly: true}
            - {name: cache, mountPath: /var/cache/kiln}
            {{- if .Values.tls.enabled }}
            - {name: tls, mountPath: /etc/kiln-tls, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ $name }}
        {{- if .Values.tls.enabled }}
        - name: tls
          secret:
            secretName: {{ include "kiln.tlsSecret" . | quote }}
            defaultMode: 0440
        {{- end }}
        {{- if not .Values.cache.persistent }}
        - name: cache
          emptyDir:
            sizeLimit: {{ .Values.cache.size }}
        {{- end }}
  {{- if .Values.cache.persistent }}
  volumeClaimTemplates:
    - metadata:
        name: cache
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.cache.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.cache.size }}
  {{- end }}
