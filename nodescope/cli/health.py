"""`nodescope health`."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from nodescope.cli import options, output
from nodescope.cli.setup import Setup, with_stored_nodes
from nodescope.inventory.errors import HistoryError, InputError, printable
from nodescope.inventory.names import fold
from nodescope.inventory.records import Moment
from nodescope.inventory.units import format_stamp

if TYPE_CHECKING:
    from nodescope.scheduler.health.findings import Finding
    from nodescope.scheduler.health.verdicts import NodeHealth, Report

NAGIOS = ("OK", "WARNING", "CRITICAL", "UNKNOWN")
MAX_EVIDENCE = 3


class Checked(BaseException):
    """How `--check` ends, so that its statuses cannot be confused with those of an error."""

    def __init__(self, state: str, text: str) -> None:
        self.status = NAGIOS.index(state)
        self.line = (
            f"NODESCOPE {state} - {printable(text, 900).replace('|', '/')}"  # | starts data.
        )


@options.gathered(setup=with_stored_nodes)
def health(
    setup: Setup,
    check: Annotated[bool, Option("--check", help="One line, and a Nagios exit status.")] = False,
    at: Annotated[
        str | None, Option("--at", metavar="TIME", help="Judge the history as it stood then.")
    ] = None,
    accept: Annotated[
        bool, Option("--accept", help="Take the named nodes' present levels as normal.")
    ] = False,
    probes: Annotated[
        list[str] | None, Option("--probes", metavar="A,B", help="With --accept: only these.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Say which nodes have got worse, from the history. `probe` adds to it.

    Example: nodescope probe && nodescope health
    """
    from nodescope.inventory.history.conditions import store_degradations
    from nodescope.scheduler.health import accepting, verdicts

    if accept and (at or check or not setup.include):
        raise InputError("--accept needs -w, and goes with neither --at nor --check.")
    if check and as_json:
        raise InputError("--check prints one line for a monitor, so it does not go with --json.")
    if probes and not accept:
        raise InputError("--probes goes only with --accept. A verdict rests on every probe.")
    moment, names = Moment.parse(at) or Moment.now(), setup.stored_names(warn=False)
    report = verdicts.judge(setup.history, moment)
    if accept:
        said = accepting.accept(setup.history, report, sorted(names), setup.stored_probes(probes))
        output.warn("\n".join(["Accepted as normal:", *said]) if said else "Nothing to accept.")
        report = verdicts.judge(setup.history, moment)
    elif not at:
        with contextlib.suppress(HistoryError):  # A reader need not be allowed to write.
            store_degradations(setup.history, report.degradations())
    nodes = [node for name, node in report.nodes.items() if name in names]
    unknown = (verdicts.Verdict.UNKNOWN, "never measured", "Probe it.")
    nodes += [verdicts.NodeHealth(name, *unknown) for name in setup.unknown_names()]
    order = list(verdicts.Verdict)
    nodes.sort(
        key=lambda n: (order.index(n.verdict), -(n.findings[0].loss or 1) if n.findings else 0)
    )
    report.changes = [change for change in report.changes if names.intersection(change.nodes)]
    report.links = [link for link in report.links if {link.trace.node, link.trace.key.peer} & names]
    if check:
        raise _checked(nodes, report)
    if as_json:
        output.print_json(_document(nodes, report))
    elif not nodes:
        output.warn(f"{setup.history.name} is empty. `probe` and `import` add measurements.")
    else:
        _print(nodes, report)


def _checked(nodes: Sequence["NodeHealth"], report: "Report") -> Checked:
    by_verdict = defaultdict(list)
    for node in nodes:
        by_verdict[str(node.verdict)].append(node.node)
    parts = [
        f"{v}: {fold(names)}" if v != "healthy" else f"{len(names)} healthy"
        for v, names in by_verdict.items()
    ]
    if "degraded" in by_verdict:
        parts[0] += f" ({nodes[0].reason})"
    shared = _shared(report)
    if "degraded" in by_verdict:
        state = "CRITICAL"
    elif "limited" in by_verdict or shared:
        state = "WARNING"
    else:
        state = "UNKNOWN" if "unknown" in by_verdict or not nodes else "OK"
    return Checked(state, "; ".join(parts + shared) or "the history is empty")


def _shared(report: "Report") -> list[str]:
    from nodescope.scheduler.health import wording

    return [*map(wording.describe_change, report.changes), *map(wording.describe, report.links)]


def _evidence(finding: "Finding") -> dict[str, Any]:
    from nodescope.scheduler.health.wording import describe

    trace, onset = finding.trace, finding.onset_time
    return {
        "node": trace.node,
        "metric": trace.key.probe,
        "threads": trace.key.threads or None,
        "peer": trace.key.peer or None,
        "against": finding.against,
        "shape": finding.shape,
        "onset": None if onset is None else format_stamp(onset, trace.stepped),
        "loss": finding.loss,
        "usual": finding.usual,
        "now": finding.now,
        "unit": trace.unit or None,
        "coincides": finding.coincides,
        "text": describe(finding),
    }


def _document(nodes: Sequence["NodeHealth"], report: "Report") -> dict[str, Any]:
    from nodescope.scheduler.health.verdicts import FALSE_ALARM_RATE
    from nodescope.scheduler.health.wording import describe_change

    def entry(node: "NodeHealth") -> dict[str, Any]:
        evidence = [_evidence(finding) for finding in node.findings]
        worst = {key: evidence[0][key] if evidence else None for key in ("onset", "loss")}
        head = {"node": node.node, "verdict": node.verdict, "reason": node.reason}
        return head | worst | {"next_step": node.next_step, "evidence": evidence}

    changes = [
        {
            key: value
            for key, value in _evidence(change.typical).items()
            if key in ("metric", "onset", "coincides")
        }
        | {"nodes": change.nodes, "loss": change.loss, "text": describe_change(change)}
        for change in report.changes
    ]
    return {
        "nodes": [entry(node) for node in nodes],
        "cluster_changes": changes,
        "slow_links": [_evidence(link) for link in report.links],
        "false_alarm_rate": FALSE_ALARM_RATE,
    }


def _indented(text: str) -> None:
    output.say(f"  {text}")


def _print(nodes: Sequence["NodeHealth"], report: "Report") -> None:
    from nodescope.scheduler.health import wording

    if report.changes:
        print("Across the cluster, so no one node is blamed:")
        for change in report.changes:
            _indented(wording.describe_change(change))
        _indented("Look for an update or a change of cooling or power, or accept it with --accept.")
    alike = defaultdict(list)
    for node in nodes:
        lines = [node.reason]
        if node.verdict == "degraded":
            lines += map(wording.describe, node.findings[1:MAX_EVIDENCE])
            more = len(node.findings) - MAX_EVIDENCE
            lines += [f"and {more} more in --json"] * (more > 0)
        alike[node.verdict, *lines, node.next_step or ""].append(node.node)
    for (verdict, *lines), names in alike.items():
        output.say(f"{fold(names)}: {verdict}")
        for line in filter(None, lines):
            _indented(line)
    if report.links:
        print("Slow links, where too few peers agree to blame either end:")
        for link in report.links:
            _indented(wording.describe(link))
