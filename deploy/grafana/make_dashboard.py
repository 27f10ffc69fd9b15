"""Prints dashboards/kiln.json. It needs the SDK of requirements.txt."""

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model
from panels import SOURCE, figure, heat_map, lines, stack, times, with_ceiling
from promql import (
    BOTH,
    DAEMON,
    DEVICE,
    TENANT,
    TENANT_OR_CAP,
    a_minute,
    mean,
    quantile,
    rate,
    ratio,
)

LAUNCH = "kiln_launch_duration_seconds"
WAIT = "kiln_queue_wait_seconds"
COMPILE = "kiln_compile_duration_seconds"
BUSY = rate("kiln_device_busy_seconds_total", DEVICE, "instance, device")
USED = f"kiln_device_memory_used_bytes{{{DEVICE}}}"
CAPACITY = f"kiln_device_memory_capacity_bytes{{{DEVICE}}}"
# The statuses that no client can cause. The alert on errors has the same.
OUR_FAULT = "INTERNAL|UNKNOWN|UNAVAILABLE"
EACH_DEVICE = "{{instance}} {{device}}"
ESTIMATE = "It is estimated from buckets whose edges are 1, 2 and 5 in each decade."


def hits(metric: str, by: str) -> str:
    return ratio(rate(metric, f'{DAEMON}, result="hit"', by), rate(metric, DAEMON, by))


def runs(statuses: str) -> str:
    return rate("kiln_runs_total", f'{TENANT}, status=~"{statuses}"')


def quotas(metric: str) -> str:
    return f'{metric}{{{TENANT_OR_CAP}, quota!~"modules|max_programs"}}'


ROWS: dict[str, list[Builder[model.Panel]]] = {
    "Now": [
        figure(
            "Daemons down",
            "Daemons that Prometheus has scraped in the last day, and now cannot.",
            "none",
            f"sum(1 - up{{{DAEMON}}} and on (job, instance) last_over_time(kiln_build_info[1d]))",
            {1: "red"},
        ),
        figure(
            "Devices down",
            "Devices that are lost and not yet open again.",
            "none",
            f"sum(1 - kiln_device_healthy{{{DEVICE}}})",
            {1: "red"},
        ),
        figure(
            "Error rate",
            "The share of runs that fail through no fault of the client. "
            "Clients' own mistakes are left out altogether.",
            "percentunit",
            ratio(runs(OUR_FAULT), runs(f"OK|{OUR_FAULT}")),
            {0.001: "orange", 0.05: "red"},
        ),
        figure("Runs", "Runs that end, a second.", "ops", rate("kiln_runs_total", TENANT)),
        figure("Launches", "Launches a second.", "ops", rate("kiln_launches_total", BOTH)),
        figure("Busiest device", "Its utilisation.", "percentunit", f"max({BUSY})"),
        figure(
            "Fullest device",
            "The share of its memory that is in use.",
            "percentunit",
            f"max({USED} / {CAPACITY})",
            {0.8: "orange", 0.9: "red"},
        ),
        figure(
            "Wait, p90",
            f"Nine runs in ten wait less than this. {ESTIMATE}",
            "s",
            quantile(0.9, WAIT, BOTH),
            {0.1: "orange", 1: "red"},
        ),
    ],
    "Kernels": [
        stack(
            "Launches a second",
            "A launch is one parallel loop or workgroup kernel. Fused ones count once, as a+b. "
            "Past a tenant's first 200 names, kernels count as other.",
            "ops",
            {"{{kernel}}": rate("kiln_launches_total", BOTH, "kernel")},
        ).span(12),
        stack(
            "Device time by kernel",
            "Where the devices' time goes. 100% is the whole of one device.",
            "percentunit",
            {"{{kernel}}": rate(f"{LAUNCH}_sum", BOTH, "kernel")},
        ).span(12),
        times(
            "Launch time, p50",
            f"The median device time of one launch. {ESTIMATE}",
            {"{{kernel}}": quantile(0.5, LAUNCH, BOTH, "kernel")},
        ),
        times(
            "Launch time, p99",
            f"One launch in a hundred takes more device time than this. {ESTIMATE}",
            {"{{kernel}}": quantile(0.99, LAUNCH, BOTH, "kernel")},
        ),
        heat_map(
            "Launch time, heat map",
            "Launches a second by their device time, for all kernels together.",
            rate(f"{LAUNCH}_bucket", BOTH, "le"),
        ),
    ],
    "Devices": [
        lines(
            "Utilisation",
            "The share of time spent on launches, fills and transfers. It can pass 100%: "
            "transfers overlap launches, and a long batch counts all at once when it ends.",
            "percentunit",
            {EACH_DEVICE: BUSY},
        )
        .axis_soft_max(1)
        .span(12),
        with_ceiling(
            lines(
                "Memory against capacity",
                "Arrays and temporaries, and the budget for them. "
                "Pooled memory is kept for reuse, and gives way when there is need.",
                "bytes",
                {
                    f"{EACH_DEVICE} used": USED,
                    f"{EACH_DEVICE} pooled": f"kiln_device_memory_pooled_bytes{{{DEVICE}}}",
                    f"{EACH_DEVICE} capacity": CAPACITY,
                },
            ),
            "capacity",
        ).span(12),
        lines(
            "Transfers",
            "Uploads to the devices, and downloads from them.",
            "binBps",
            {"{{direction}}": rate("kiln_transfer_bytes_total", BOTH, "direction")},
        ),
        lines(
            "Device losses",
            "Since the daemon started. Each loses the workspaces on that device.",
            "none",
            {EACH_DEVICE: f"kiln_device_losses_total{{{DEVICE}}}"},
        )
        .axis_soft_max(1)
        .decimals(0),
        lines(
            "Uptime",
            "A drop is a restart, which loses every workspace.",
            "s",
            {"{{instance}}": f"time() - kiln_start_time_seconds{{{DAEMON}}}"},
        ),
    ],
    "Tenants": [
        stack(
            "Tenants' shares",
            "Each tenant's part of the device time that all tenants used. "
            "Shares follow the weights only while all have work waiting.",
            "percentunit",
            {
                "{{tenant}}": f"{rate('kiln_tenant_device_seconds_total', BOTH, 'tenant')}"
                f" / scalar({rate('kiln_tenant_device_seconds_total', DEVICE)}) >= 0"
            },
        ).max(1),
        times(
            "Queue wait",
            "All that a run waited for the device and for arrays that other runs held, "
            f"counted when it ends. {ESTIMATE}",
            {
                "{{tenant}} p50": quantile(0.5, WAIT, BOTH, "tenant"),
                "{{tenant}} p99": quantile(0.99, WAIT, BOTH, "tenant"),
            },
        ),
        lines(
            "Quotas in use",
            "On the daemon where each is fullest; calls are refused at 100%. One with no tenant is "
            "a cap on all. Modules and programs are left out, since old ones give way.",
            "percentunit",
            {
                "{{tenant}} {{quota}}": "max by (tenant, quota) "
                f"({quotas('kiln_quota_used')} / {quotas('kiln_quota_limit')}) > 0"
            },
        ).axis_soft_max(1),
    ],
    "Compiling": [
        stack(
            "Compiles a minute",
            "Modules checked, plans and programs made, listings shown, programs loaded from disk.",
            "short",
            {"{{stage}}": a_minute(f"{COMPILE}_count", DAEMON, "stage")},
        ),
        times(
            "Compile time",
            "The mean time of each stage.",
            {"{{stage}}": mean(COMPILE, DAEMON, "stage")},
        ),
        lines(
            "Cache hits",
            "The share of lookups that hit. The disk is asked only for what is not in memory.",
            "percentunit",
            {
                "{{cache}}": hits("kiln_cache_lookups_total", "cache"),
                "{{kind}} on disk": hits("kiln_disk_cache_lookups_total", "kind"),
            },
        ).max(1),
    ],
    "Errors": [
        stack(
            "Failed runs a minute",
            "By gRPC status. INTERNAL, UNKNOWN and UNAVAILABLE are the daemon's failures, and "
            "DATA_LOSS follows a lost device. The log has a line for each.",
            "short",
            {"{{status}}": a_minute("kiln_runs_total", f'{TENANT}, status!="OK"', "status")},
        ),
        stack(
            "Faults a minute",
            "Runs that were stopped for an index out of range or a failed assert.",
            "short",
            {"{{tenant}} {{kind}}": a_minute("kiln_faults_total", BOTH, "tenant, kind")},
        ),
        stack(
            "Refusals a minute",
            "Calls that passed a quota or a cap, and calls with no good credential, "
            "which belong to no tenant.",
            "short",
            {
                "{{tenant}} {{quota}}": a_minute(
                    "kiln_quota_refusals_total", TENANT_OR_CAP, "tenant, quota"
                )
                + " > 0",
                "credential: {{reason}}": a_minute(
                    "kiln_unauthenticated_calls_total", DAEMON, "reason"
                )
                + " > 0",
            },
        ),
    ],
}


def variable(label: str, series: str) -> dashboard.QueryVariable:
    """Grafana escapes a value for `=~` only if the variable may have several."""
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".+")
        .current(model.VariableOption(text="All", value="$__all"))
    )


def build() -> model.Dashboard:
    board = (
        dashboard.Dashboard("Kiln")
        .uid("kiln")
        .description("The kernels, devices and tenants of kilnd.")
        .tags(["kiln"])
        .time("now-30m", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
        .with_variable(variable("instance", "kiln_build_info"))
        .with_variable(variable("device", f"kiln_device_healthy{{{DAEMON}}}"))
        .with_variable(variable("tenant", f"kiln_tenant_weight{{{DAEMON}}}"))
    )
    for title, panels in ROWS.items():
        board.with_row(dashboard.Row(title))
        for panel in panels:
            board.with_panel(panel)
    result = board.build()
    for number, each in enumerate(result.panels or [], start=1):
        each.id_val = number
    return result


if __name__ == "__main__":
    print(JSONEncoder(sort_keys=True, indent=2).encode(build()))
