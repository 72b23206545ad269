"""Check alert rules with the real promtool, on the series of OTLP requests.

Debian's Prometheus has no OTLP receiver, so the names are translated here, as OpenTelemetry's
specification for Prometheus lays down.
"""

import json
import re
from collections import defaultdict

from debian import LIBRARIES, Unavailable
from parts import part
from runtimes import DebianRuntime
from support.cli import run
from support.missing import missing
from support.otlp import attributes, parse

_UNITS = {"s": "_seconds", "By": "_bytes"}


def _name(metric):
    suffix = _UNITS.get(metric.unit, "")
    if metric.HasField("gauge") and metric.unit == "1":
        suffix = "_ratio"
    return metric.name.replace(".", "_") + suffix + "_total" * metric.sum.is_monotonic


def series_of(bodies):
    """The gauges' and sums' values by Unix ns, under their names with labels."""
    series = defaultdict(dict)
    for group in (each for body in bodies for each in parse("metrics", body).resource_metrics):
        resource = attributes(group.resource)
        target = {"job": resource["service.name"], "instance": resource["service.instance.id"]}
        for metric in (each for scope in group.scope_metrics for each in scope.metrics):
            for point in (*metric.gauge.data_points, *metric.sum.data_points):
                labels = (target | attributes(point)).items()
                text = ",".join(f"{re.sub(r'[.]', '_', k)}={json.dumps(v)}" for k, v in labels)
                value = getattr(point, point.WhichOneof("value"))
                series[f"{_name(metric)}{{{text}}}"][point.time_unix_nano] = value
    return series


def promtool(*words):
    try:
        root = part("promtool")
    except Unavailable as reason:
        missing(f"promtool cannot be fetched: {reason}")
    loader = DebianRuntime(root / LIBRARIES).loader
    return run(loader, "--library-path", root / LIBRARIES, root / "usr/bin/promtool", *words)
