apiVersion: 1
providers:
  - name: kiln
    type: file
    options:
      path: /etc/kiln-dashboards
