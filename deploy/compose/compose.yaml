# kilnd, Prometheus and Grafana on one machine, for those who can log in to it:
#
#   docker compose -f deploy/compose/compose.yaml up -d
#
# Nothing here asks for a password, so every port must stay on 127.0.0.1, and Docker must be 28 or
# later: older ones let the local network reach such ports.
name: kiln

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # kilnd logs a line for each run, and this driver rotates its files.
  logging:
    driver: local

services:
  kilnd:
    <<: *confined
    image: kiln
    build: ../..
    # A registry's image of that name is somebody else's.
    pull_policy: never
    # Docker's port forwarding and Prometheus cannot reach the container's own loopback.
    command: ["--insecure", "--listen=0.0.0.0:7450", "--metrics-listen=0.0.0.0:9450"]
    read_only: true
    ports:
      - 127.0.0.1:${KILN_PORT:-7450}:7450
    volumes:
      - cache:/var/cache/kiln

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    command: ["--config.file=/etc/prometheus/prometheus.yml", "--storage.tsdb.path=/prometheus"]
    ports:
      - 127.0.0.1:${PROMETHEUS_PORT:-9090}:9090
    volumes:
      - ../prometheus:/etc/prometheus:ro,z
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:12.3.1
    environment:
      # There are no accounts, and so no admin with a well-known password. A visitor may only look.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/kiln-dashboards/kiln.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports:
      - 127.0.0.1:${GRAFANA_PORT:-3000}:3000
    volumes:
      - ../grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro,z
      - ../grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro,z
      - ../grafana/dashboards:/etc/kiln-dashboards:ro,z

volumes:
  cache:
  prometheus:
