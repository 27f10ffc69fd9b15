{{- if and (not .Values.proxy.enabled) (gt (int .Values.replicas) 1) }}
{{- fail "several daemons need the proxy, which keeps each workspace on one of them; set replicas=1 or proxy.enabled=true" }}
{{- end }}
{{- $name := include "kiln.name" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "kiln.labels" (list . "entrance") | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "kiln.selector" (list . (ternary "proxy" "daemon" .Values.proxy.enabled)) | nindent 4 }}
  ports:
    - {name: grpc, port: {{ int .Values.service.port }}, targetPort: grpc}
---
# Its name gives the addresses of the daemons that are ready and not leaving.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-daemons
  labels: {{- include "kiln.labels" (list . "daemon") | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "kiln.selector" (list . "daemon") | nindent 4 }}
  ports:
    - {name: grpc, port: 7450, targetPort: grpc}
    - {name: metrics, port: 9450, targetPort: metrics}
{{- range until (int .Values.replicas) }}
---
# A name and an address that stay while the pod is away. The pod's own name would not, and nginx
# would then give its workspaces to other daemons until it came back.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-{{ . }}
  labels: {{- include "kiln.labels" (list $ "address") | nindent 4 }}
spec:
  publishNotReadyAddresses: true
  selector:
    {{- include "kiln.selector" (list $ "daemon") | nindent 4 }}
    statefulset.kubernetes.io/pod-name: {{ $name }}-{{ . }}
  ports:
    - {name: grpc, port: 7450, targetPort: grpc}
{{- end }}
