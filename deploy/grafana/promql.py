"""The pieces of PromQL that the dashboard's queries are made of."""

# The label matchers for metrics that have each set of labels.
DAEMON = 'instance=~"$instance"'
DEVICE = f'{DAEMON}, device=~"$device"'
TENANT = f'{DAEMON}, tenant=~"$tenant"'
BOTH = f'{DEVICE}, tenant=~"$tenant"'
# The daemon's own caps have no tenant.
TENANT_OR_CAP = f'{DAEMON}, tenant=~"$tenant|"'


def rate(metric: str, matchers: str, by: str = "") -> str:
    """A counter's growth a second, summed by those labels.

    A series appears with its first count, which `rate` takes for a starting point: a kernel that
    is run once would never show. So a series that is new in the window counts whole, if it cannot
    be older: the daemon was scraped as the window began, or has started since.
    """
    series = f"{metric}{{{matchers}}}"
    start = f"kiln_start_time_seconds{{{DAEMON}}}"
    window, seconds = "$__rate_interval", "($__rate_interval_ms / 1000)"
    return f"""sum by ({by}) (
  (
    {series} unless {series} offset {window}
    and on (job, instance) ({start} offset {window} or {start} > time() - {seconds})
  ) / {seconds}
  or rate({series}[{window}])
)"""


def a_minute(metric: str, matchers: str, by: str) -> str:
    """For events so rare that a rate a second would be hard to read."""
    return f"60 * {rate(metric, matchers, by)}"


def _unless_idle(query: str) -> str:
    """With nothing counted, a ratio or a quantile is NaN, which no comparison lets through."""
    return f"{query} >= 0"


def ratio(part: str, whole: str) -> str:
    """A part that has never been counted is 0."""
    return _unless_idle(f"({part} or 0 * {whole}) / {whole}")


def quantile(level: float, histogram: str, matchers: str, by: str = "") -> str:
    buckets = rate(f"{histogram}_bucket", matchers, f"le, {by}" if by else "le")
    return _unless_idle(f"histogram_quantile({level}, {buckets})")


def mean(histogram: str, matchers: str, by: str) -> str:
    total, count = (rate(f"{histogram}_{part}", matchers, by) for part in ["sum", "count"])
    return _unless_idle(f"{total} / {count}")
