# For `promtool test rules`. In each test, only the instances that are listed as alerts may fire.
rule_files:
  - ../../deploy/prometheus/alerts.yml

tests:
  - name: KilnDaemonDown
    interval: 1m
    input_series:
      - series: 'up{job="kiln", instance="never-started"}'
        values: 0x30
      - series: 'up{job="gpus", instance="stopped"}'
        values: 1x4 0x25
      - series: 'kiln_build_info{job="gpus", instance="stopped"}'
        values: 1x4 stale
      - series: 'up{job="kiln", instance="restarted"}'
        values: 1x28 0 0
      - series: 'up{job="kiln", instance="well"}'
        values: 1x30
      - series: 'up{job="database", instance="stopped"}'
        values: 1x4 0x25
    alert_rule_test:
      - {eval_time: 1m, alertname: KilnDaemonDown, exp_alerts: []}
      - eval_time: 30m
        alertname: KilnDaemonDown
        exp_alerts:
          - exp_labels: {job: kiln, instance: never-started, severity: critical}
            exp_annotations:
              summary: kilnd at never-started cannot be scraped
              description: &advice >-
                Run `kiln health` on its machine. If that fails, read the end of the daemon's log.
                If it passes, Prometheus's page of targets says why the scrape fails.
          - exp_labels: {job: gpus, instance: stopped, severity: critical}
            exp_annotations:
              summary: kilnd at stopped cannot be scraped
              description: *advice

  - name: KilnDaemonRestarting
    interval: 1m
    input_series:
      - series: 'kiln_start_time_seconds{instance="crashing"}'
        values: 0x4 300x4 600x4 900x45
      - series: 'kiln_start_time_seconds{instance="upgraded"}'
        values: 0x4 300x55
    alert_rule_test:
      - {eval_time: 14m, alertname: KilnDaemonRestarting, exp_alerts: []}
      - {eval_time: 50m, alertname: KilnDaemonRestarting, exp_alerts: []}
      - eval_time: 16m
        alertname: KilnDaemonRestarting
        exp_alerts:
          - exp_labels: {instance: crashing, severity: warning}
            exp_annotations:
              summary: kilnd at crashing has restarted 3 times in 30 minutes
              description: >-
                Each restart loses every workspace. Read the log from before each, and see whether
                the system killed it for memory.

  - name: KilnDeviceDown
    interval: 1m
    input_series:
      - series: 'kiln_device_healthy{instance="a", device="vulkan:0"}'
        values: 1 0 1 0 0 1
      - series: 'kiln_device_healthy{instance="a", device="cpu"}'
        values: 1x5
    alert_rule_test:
      - {eval_time: 1m, alertname: KilnDeviceDown, exp_alerts: []}
      - {eval_time: 2m, alertname: KilnDeviceDown, exp_alerts: []}
      - {eval_time: 5m, alertname: KilnDeviceDown, exp_alerts: []}
      - eval_time: 4m
        alertname: KilnDeviceDown
        exp_alerts:
          - exp_labels: {instance: a, device: "vulkan:0", severity: critical}
            exp_annotations:
              summary: vulkan:0 at a is lost and has not reopened
              description: >-
                Look for the driver's errors in `dmesg`, run `kilnd --doctor`, and restart the
                daemon.

  - name: KilnDeviceWasLost
    interval: 1m
    input_series:
      - series: 'kiln_device_losses_total{instance="a", device="vulkan:0"}'
        values: 0x4 1x25
      - series: 'kiln_device_losses_total{instance="restarted", device="vulkan:0"}'
        values: 2x4 0x25
    alert_rule_test:
      - {eval_time: 4m, alertname: KilnDeviceWasLost, exp_alerts: []}
      - {eval_time: 25m, alertname: KilnDeviceWasLost, exp_alerts: []}
      - eval_time: 6m
        alertname: KilnDeviceWasLost
        exp_alerts:
          - exp_labels: {instance: a, device: "vulkan:0", severity: warning}
            exp_annotations:
              summary: vulkan:0 at a was lost in the last 15 minutes
              description: >-
                Its workspaces are gone. The log's runs with the reason DEVICE_LOST show what was on
                it, and `dmesg` has the driver's account.

  - name: KilnMemoryNearlyFull
    interval: 1m
    input_series:
      - series: 'kiln_device_memory_used_bytes{instance="full", device="cpu"}'
        values: 95x20
      - series: 'kiln_device_memory_capacity_bytes{instance="full", device="cpu"}'
        values: 100x20
      - series: 'kiln_device_memory_used_bytes{instance="roomy", device="cpu"}'
        values: 85x20
      - series: 'kiln_device_memory_capacity_bytes{instance="roomy", device="cpu"}'
        values: 100x20
      - series: 'kiln_device_memory_used_bytes{instance="peak", device="cpu"}'
        values: 10x9 99x7 10x2
      - series: 'kiln_device_memory_capacity_bytes{instance="peak", device="cpu"}'
        values: 100x20
    alert_rule_test:
      - {eval_time: 9m, alertname: KilnMemoryNearlyFull, exp_alerts: []}
      - eval_time: 17m
        alertname: KilnMemoryNearlyFull
        exp_alerts:
          - exp_labels: {instance: full, device: cpu, severity: warning}
            exp_annotations:
              summary: cpu at full has 95% of its memory in use
              description: >-
                Allocations fail when it is full. Find the largest workspaces with `kiln admin`, and
                close those that are forgotten, or lower their tenants' device_memory.

  - name: KilnErrorRateHigh
    interval: 1m
    input_series:
      - series: 'kiln_runs_total{instance="broken", status="OK"}'
        values: 0+90x20
      - series: 'kiln_runs_total{instance="broken", status="INTERNAL"}'
        values: 0+10x20
      - series: 'kiln_runs_total{instance="broken", status="INVALID_ARGUMENT"}'
        values: 0+9000x20
      - series: 'kiln_runs_total{instance="dead", status="UNAVAILABLE"}'
        values: 0+5x20
      - series: 'kiln_runs_total{instance="rare", status="OK"}'
        values: 0+99x20
      - series: 'kiln_runs_total{instance="rare", status="INTERNAL"}'
        values: 0+1x20
      - series: 'kiln_runs_total{instance="one-bad-moment", status="UNAVAILABLE"}'
        values: 0x16 50x3
      - series: 'kiln_runs_total{instance="careless-clients", status="OK"}'
        values: 0+1x20
      - series: 'kiln_runs_total{instance="careless-clients", status="INVALID_ARGUMENT"}'
        values: 0+100x20
      - series: 'kiln_runs_total{instance="careless-clients", status="OUT_OF_RANGE"}'
        values: 0+100x20
      - series: 'kiln_runs_total{instance="careless-clients", status="FAILED_PRECONDITION"}'
        values: 0+100x20
      - series: 'kiln_runs_total{instance="careless-clients", status="NOT_FOUND"}'
        values: 0+100x20
      - series: 'kiln_runs_total{instance="careless-clients", status="RESOURCE_EXHAUSTED"}'
        values: 0+100x20
      - series: 'kiln_runs_total{instance="careless-clients", status="DEADLINE_EXCEEDED"}'
        values: 0+100x20
      - series: 'kiln_runs_total{instance="careless-clients", status="CANCELLED"}'
        values: 0+100x20
      - series: 'kiln_runs_total{instance="careless-clients", status="UNIMPLEMENTED"}'
        values: 0+100x20
      - series: 'kiln_runs_total{instance="careless-clients", status="DATA_LOSS"}'
        values: 0+100x20
    alert_rule_test:
      - {eval_time: 9m, alertname: KilnErrorRateHigh, exp_alerts: []}
      - eval_time: 20m
        alertname: KilnErrorRateHigh
        exp_alerts:
          - exp_labels: {instance: broken, severity: critical}
            exp_annotations:
              summary: 10% of runs at broken fail through no fault of the client
              description: &advice >-
                The log gives each run's error. UNAVAILABLE is a lost device or a shutdown. INTERNAL
                is a bug in Kiln or the driver: report it, with the module.
          - exp_labels: {instance: dead, severity: critical}
            exp_annotations:
              summary: 100% of runs at dead fail through no fault of the client
              description: *advice

  - name: KilnQueueWaitHigh
    interval: 1m
    input_series:
      - series: 'kiln_queue_wait_seconds_bucket{instance="crowded", device="cpu", le="1"}'
        values: 0+80x30
      - series: 'kiln_queue_wait_seconds_bucket{instance="crowded", device="cpu", le="2"}'
        values: 0+100x30
      - series: 'kiln_queue_wait_seconds_bucket{instance="crowded", device="cpu", le="+Inf"}'
        values: 0+100x30
      - series: 'kiln_queue_wait_seconds_bucket{instance="brisk", device="cpu", le="1"}'
        values: 0+95x30
      - series: 'kiln_queue_wait_seconds_bucket{instance="brisk", device="cpu", le="2"}'
        values: 0+100x30
      - series: 'kiln_queue_wait_seconds_bucket{instance="brisk", device="cpu", le="+Inf"}'
        values: 0+100x30
      - series: 'kiln_queue_wait_seconds_bucket{instance="idle", device="cpu", le="1"}'
        values: 0x30
      - series: 'kiln_queue_wait_seconds_bucket{instance="idle", device="cpu", le="2"}'
        values: 100x30
      - series: 'kiln_queue_wait_seconds_bucket{instance="idle", device="cpu", le="+Inf"}'
        values: 100x30
    alert_rule_test:
      - {eval_time: 14m, alertname: KilnQueueWaitHigh, exp_alerts: []}
      - eval_time: 20m
        alertname: KilnQueueWaitHigh
        exp_alerts:
          - exp_labels: {instance: crowded, device: cpu, severity: warning}
            exp_annotations:
              summary: One run in ten waits over a second for cpu at crowded
              description: >-
                If the device is busy, see who has it with `kiln top`, and change the tenants'
                weights or add a device. If it is idle, runs are waiting for each other's arrays.

  - name: KilnConfigNotReloaded
    interval: 1m
    input_series:
      - series: 'kiln_config_last_reload_successful{instance="a"}'
        values: 1 0x9 1x4
    alert_rule_test:
      - {eval_time: 4m, alertname: KilnConfigNotReloaded, exp_alerts: []}
      - {eval_time: 12m, alertname: KilnConfigNotReloaded, exp_alerts: []}
      - eval_time: 8m
        alertname: KilnConfigNotReloaded
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: kilnd at a refused its new config file
              description: >-
                The old settings and credentials are still in force, and a restart may fail. The log
                says what is wrong: mend it, and reload.
