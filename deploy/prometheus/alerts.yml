# Alerts for kilnd. `critical` means that work is failing now; `warning` can wait for the morning.
groups:
  - name: kiln
    rules:
      # A target is a daemon if its job is called kiln, or if it has lately answered as one.
      - alert: KilnDaemonDown
        expr: |
          up{job="kiln"} == 0
          or (up == 0 and on (job, instance) last_over_time(kiln_build_info[1d]))
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: kilnd at {{ $labels.instance }} cannot be scraped
          description: >-
            Run `kiln health` on its machine. If that fails, read the end of the daemon's log.
            If it passes, Prometheus's page of targets says why the scrape fails.

      # A supervisor can restart it too quickly for the rule above.
      - alert: KilnDaemonRestarting
        expr: changes(kiln_start_time_seconds[30m]) >= 3
        labels:
          severity: warning
        annotations:
          summary: kilnd at {{ $labels.instance }} has restarted {{ $value }} times in 30 minutes
          description: >-
            Each restart loses every workspace. Read the log from before each, and see whether the
            system killed it for memory.

      - alert: KilnDeviceDown
        expr: kiln_device_healthy == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.device }} at {{ $labels.instance }} is lost and has not reopened"
          description: >-
            Look for the driver's errors in `dmesg`, run `kilnd --doctor`, and restart the daemon.

      # A device is usually open again before the next scrape.
      - alert: KilnDeviceWasLost
        expr: increase(kiln_device_losses_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.device }} at {{ $labels.instance }} was lost in the last 15 minutes"
          description: >-
            Its workspaces are gone. The log's runs with the reason DEVICE_LOST show what was on
            it, and `dmesg` has the driver's account.

      - alert: KilnMemoryNearlyFull
        expr: kiln_device_memory_used_bytes / kiln_device_memory_capacity_bytes > 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.device }} at {{ $labels.instance }} has {{ $value | humanizePercentage }}
            of its memory in use
          description: >-
            Allocations fail when it is full. Find the largest workspaces with `kiln admin`, and
            close those that are forgotten, or lower their tenants' device_memory.

      # Clients' own mistakes are on neither side of the ratio, so they can neither set it off nor
      # hide a failure. `for` outlasts the window, so one bad moment on a quiet daemon does not.
      - alert: KilnErrorRateHigh
        expr: |
          sum by (job, instance) (rate(kiln_runs_total{status=~"INTERNAL|UNKNOWN|UNAVAILABLE"}[5m]))
          /
          sum by (job, instance) (rate(kiln_runs_total{status=~"OK|INTERNAL|UNKNOWN|UNAVAILABLE"}[5m]))
          > 0.05
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of runs at {{ $labels.instance }} fail through no
            fault of the client
          description: >-
            The log gives each run's error. UNAVAILABLE is a lost device or a shutdown. INTERNAL is
            a bug in Kiln or the driver: report it, with the module.

      - alert: KilnQueueWaitHigh
        expr: |
          histogram_quantile(
            0.9, sum by (job, instance, device, le) (rate(kiln_queue_wait_seconds_bucket[5m]))
          ) > 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            One run in ten waits over a second for {{ $labels.device }} at {{ $labels.instance }}
          description: >-
            If the device is busy, see who has it with `kiln top`, and change the tenants' weights
            or add a device. If it is idle, runs are waiting for each other's arrays.

      - alert: KilnConfigNotReloaded
        expr: kiln_config_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: kilnd at {{ $labels.instance }} refused its new config file
          description: >-
            The old settings and credentials are still in force, and a restart may fail. The log
            says what is wrong: mend it, and reload.
