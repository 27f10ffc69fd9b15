apiVersion: v2
name: kiln
description: Kiln daemons behind a proxy that keeps each workspace on its daemon
type: application
version: 0.1.0
appVersion: 0.1.0
# For the `sleep` hook, and TCP's keepalive as a safe sysctl.
kubeVersion: ">=1.30.0-0"
