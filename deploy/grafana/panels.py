"""The kinds of panel that the dashboard has, each with its look."""

from collections.abc import Mapping
from string import ascii_uppercase
from typing import TypeVar

from grafana_foundation_sdk.builders import common, dashboard, heatmap, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat, QueryEditorMode

SOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")

Panel = TypeVar("Panel", stat.Panel, timeseries.Panel, heatmap.Panel)


def _query(expression: str, position: int = 0) -> prometheus.Dataquery:
    query = prometheus.Dataquery().datasource(SOURCE).editor_mode(QueryEditorMode.CODE)
    return query.ref_id(ascii_uppercase[position]).expr(expression)


def _frame(panel: Panel, title: str, about: str, queries: list[prometheus.Dataquery]) -> Panel:
    """Adds to the description which variables the panel's metrics have no label for."""
    text = " ".join(query.build().expr for query in queries)
    if unused := [name for name in ["device", "tenant"] if f"${name}" not in text]:
        about += f" The choice of {' or '.join(unused)} does not narrow it."
    for query in queries:
        panel.with_target(query)
    return panel.title(title).description(about).datasource(SOURCE)


def figure(
    title: str, about: str, unit: str, query: str, colours: Mapping[float, str] = {}
) -> stat.Panel:
    """One number, as it is now. It takes each colour from that value up."""
    steps = [model.Threshold(None, "green" if colours else "text")]
    steps += [model.Threshold(value, colour) for value, colour in colours.items()]
    return (
        _frame(stat.Panel(), title, about, [_query(query).instant()])
        .span(3)
        .height(4)
        .unit(unit)
        .no_value("-")
        .graph_mode(options.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
    )


def _graph(title: str, about: str, unit: str, queries: Mapping[str, str]) -> timeseries.Panel:
    """`queries` are keyed by their legends."""
    targets = [
        _query(query, position).range().legend_format(legend)
        for position, (legend, query) in enumerate(queries.items())
    ]
    return (
        _frame(timeseries.Panel(), title, about, targets)
        .span(8)
        .height(9)
        .unit(unit)
        .no_value("None in this time range")
        .legend(
            common.VizLegendOptions()
            .show_legend(True)
            .display_mode(options.LegendDisplayMode.TABLE)
            .placement(options.LegendPlacement.BOTTOM)
            .calcs(["lastNotNull", "max"])
            .sort_by("Max")
            .sort_desc(True)
        )
        .tooltip(
            common.VizTooltipOptions()
            .mode(options.TooltipDisplayMode.MULTI)
            .sort(options.SortOrder.DESCENDING)
            .hide_zeros(True)
        )
    )


def lines(title: str, about: str, unit: str, queries: Mapping[str, str]) -> timeseries.Panel:
    return _graph(title, about, unit, queries).min(0)


def stack(title: str, about: str, unit: str, queries: Mapping[str, str]) -> timeseries.Panel:
    """For parts of a whole."""
    stacking = common.StackingConfig().mode(options.StackingMode.NORMAL)
    return lines(title, about, unit, queries).stacking(stacking).fill_opacity(40)


def times(title: str, about: str, queries: Mapping[str, str]) -> timeseries.Panel:
    """For durations, which lie decades apart, and may have one point between idle spells."""
    scale = common.ScaleDistributionConfig().type(options.ScaleDistribution.LOG).log(10)
    return (
        _graph(title, about, "s", queries)
        .scale_distribution(scale)
        .show_points(options.VisibilityMode.ALWAYS)
        .point_size(3)
    )


def with_ceiling(panel: timeseries.Panel, legend: str) -> timeseries.Panel:
    """Draws the series whose legends end so as dashed red lines."""
    looks = {
        "color": {"mode": "fixed", "fixedColor": "red"},
        "custom.lineStyle": {"fill": "dash", "dash": [10, 10]},
    }
    changes = [model.DynamicConfigValue(key, value) for key, value in looks.items()]
    return panel.override_by_regexp(f".* {legend}", changes)


def heat_map(title: str, about: str, buckets: str) -> heatmap.Panel:
    """`buckets` gives the rates of a histogram of seconds, by `le`."""
    query = _query(buckets).range().format(PromQueryFormat.HEATMAP).legend_format("{{le}}")
    colours = heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Oranges")
    return (
        _frame(heatmap.Panel(), title, about, [query])
        .span(8)
        .height(9)
        .max_data_points(60)
        .calculate(False)
        .color(colours.steps(64))
        .y_axis(heatmap.YAxisConfig().unit("s").axis_placement(options.AxisPlacement.LEFT))
        .cell_values(heatmap.CellValues().unit("ops"))
        .tooltip(heatmap.HeatmapTooltip().mode(options.TooltipDisplayMode.SINGLE))
        .show_legend()
    )
