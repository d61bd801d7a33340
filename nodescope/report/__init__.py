"""The cluster as one self-contained HTML page."""

import base64
import json
import time
import zlib
from collections.abc import Collection
from importlib import resources

import jinja2

from nodescope import __version__
from nodescope.inventory.history.database import History
from nodescope.inventory.history.nodes import facts_at
from nodescope.inventory.history.traces import read_traces
from nodescope.inventory.records import Moment
from nodescope.inventory.units import format_when
from nodescope.report import attention, hardware, jobs, rankings
from nodescope.report.explorer import Explorer
from nodescope.scheduler.dynamics import build_tree
from nodescope.scheduler.health.verdicts import judge

SCRIPTS = ("shared.js", "ranking.js", "hardware.js", "explorer.js", "jobs.js", "start.js")


def _packed(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()


def render(history: History, names: Collection[str], never_seen: Collection[str]) -> str:
    now = Moment.now()
    every = read_traces(history, now)
    health = judge(history, now, every)
    traces = [trace for trace in every if trace.node in names]
    facts = {node: known for node, known in facts_at(history, now.clock).items() if node in names}
    explorer = Explorer(build_tree(history, traces, now), traces, health)
    measured = [trace for trace in traces if not trace.key.traced]
    classes, traced = hardware.describe_classes(facts, measured), jobs.describe(history, names)
    data = {
        "rankings": rankings.for_each_workload(history, [*facts])
        + rankings.by_imported_metrics(measured),
        "classes": classes,
        "heat": hardware.heat_map(
            measured, facts, {n: health.nodes[n].verdict for n in health.nodes if n in names}
        ),
        "links": hardware.links(traces),
        "explorer": explorer.document(),
        "jobs": traced,
    }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    own = resources.files(__name__) / "page"
    plotly = resources.files("plotly") / "package_data/plotly.min.js"
    return environment.get_template("page.html").render(
        attention=attention.summarise(health, names, never_seen, explorer),
        classes=classes,
        has_jobs=bool(traced),
        counts={
            "nodes": len(names),
            "series": len(traces),
            "samples": sum(len(t.times) for t in traces),
        },
        made=format_when(time.time(), stepped=False),
        version=__version__,
        data=_packed(json.dumps(data, separators=(",", ":"), allow_nan=False).encode()),
        samples=_packed(explorer.samples()),
        style=(own / "page.css").read_text("utf-8"),
        script="\n".join((own / name).read_text("utf-8") for name in SCRIPTS),
        plotly=plotly.read_text("utf-8") if traces or traced else "",
    )
