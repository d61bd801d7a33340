"""`nodescope study`."""

import json
import math
import os
import re
import sys
import textwrap
from collections.abc import Collection, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from nodescope.cli import options, output
from nodescope.cli.setup import Setup
from nodescope.cli.study_display import print_policies, print_suite, run_figures, run_line
from nodescope.inventory.errors import InputError, NodescopeError
from nodescope.inventory.names import fold
from nodescope.inventory.units import (
    format_duration,
    format_number,
    parse_duration,
    plural,
)

if TYPE_CHECKING:
    from nodescope.scheduler.study.replay import Run
    from nodescope.scheduler.study.scenario import Scenario

USUAL_MIX = "cpu,cpu,memory,memory,ep:2,mg:2,cg:2,is:2"
MAX_SEEDS, MAX_JOBS, MAX_OWNERS = 100, 10_000, 256
MIN_TIME_S, MAX_TIME_S = 0.01, 86400


def _scenario(
    seeds: Annotated[
        str, Option("--seeds", metavar="A-B", help="Seeds to play, as in 1-3 or 4,7.")
    ] = "1-3",
    jobs: Annotated[
        int, Option("--jobs", min=1, max=MAX_JOBS, metavar="N", help="Jobs in each run.")
    ] = 20,
    cpu_seconds: Annotated[
        str, Option("--cpu-seconds", metavar="A-B", help="Each job's work, in all its ranks.")
    ] = "0.5-2",
    gap: Annotated[
        str, Option("--gap", metavar="TIME", help="The mean time between arrivals.")
    ] = "1s",
    mix: Annotated[
        str,
        Option(
            "--mix",
            metavar="A,B",
            help="Programs to draw jobs from: cpu, memory, ep, mg, cg and is. The last four can "
            f"span nodes, as in cg:4. By default {USUAL_MIX}.",
            show_default=False,
        ),
    ] = USUAL_MIX,
    owners: Annotated[
        int,
        Option(
            "--owners", min=0, max=MAX_OWNERS, metavar="N", help="Each node has 0 to N at a time."
        ),
    ] = 3,
    spell: Annotated[
        str, Option("--spell", metavar="TIME", help="The mean time until a node's owners change.")
    ] = "20s",
    owner_kinds: Annotated[
        str, Option("--owner-kinds", metavar="A,B", help="What the owners run.")
    ] = "cpu,memory,io",
    policies: Annotated[
        str | None,
        Option(
            "--policies",
            metavar="A,B",
            help="Of random, round-robin, least-load, fastest-idle, speed-over-load and "
            "nodescope. By default all.",
        ),
    ] = None,
) -> "Scenario":
    from nodescope.probes.suite import PROGRAMS
    from nodescope.scheduler.study.policies import POLICIES
    from nodescope.scheduler.study.scenario import Scenario

    least, dash, most = cpu_seconds.partition("-")
    cpu_s = _seconds("--cpu-seconds", least), _seconds("--cpu-seconds", most if dash else least)
    if cpu_s[0] > cpu_s[1]:
        raise InputError("--cpu-seconds takes the smaller number first, as in 0.5-2.")
    kinds = [name for name, program in PROGRAMS.items() if not program.parallel]
    chosen = _names("--policies", ",".join(POLICIES) if policies is None else policies, POLICIES)
    return Scenario(
        _seeds(seeds),
        jobs,
        cpu_s,
        _seconds("--gap", gap),
        tuple(map(_job_kind, mix.split(","))),
        owners,
        _seconds("--spell", spell),
        _names("--owner-kinds", owner_kinds, kinds),
        tuple(name for name in POLICIES if name in chosen),
    )


def _seconds(option: str, text: str) -> float:
    try:
        seconds = parse_duration(text)
    except InputError as error:
        raise InputError(f"{option}: {error}") from None
    if not MIN_TIME_S <= seconds <= MAX_TIME_S:
        raise InputError(f"{option} must be from {MIN_TIME_S} s to a day.")
    return seconds


def _names(option: str, text: str, known: Collection[str]) -> tuple[str, ...]:
    names = tuple(word.strip().lower() for word in text.split(","))
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"{option} does not take {unknown[0]!r}. Choose from {', '.join(known)}.")
    return names


def _seeds(text: str) -> tuple[int, ...]:
    seeds: dict[int, None] = {}
    for word in text.split(","):
        match = re.fullmatch(r"(\d{1,15})(?:-(\d{1,15}))?", word.strip())
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise InputError(f"cannot read the seeds {text!r}. Try 1, 1-3 or 4,7.")
        seeds |= dict.fromkeys(span[: MAX_SEEDS + 1])
    if len(seeds) > MAX_SEEDS:
        raise InputError(f"--seeds takes at most {MAX_SEEDS} seeds.")
    return tuple(seeds)


def _job_kind(word: str) -> tuple[str, int]:
    from nodescope.probes.agent.suite_abi import MAX_RANKS
    from nodescope.probes.suite import PROGRAMS

    name, colon, ranks = word.partition(":")
    (name,) = _names("--mix", name, [n for n, program in PROGRAMS.items() if not program.uses_disk])
    most = MAX_RANKS if PROGRAMS[name].parallel else 1
    if colon and ranks.strip() not in map(str, range(1, most + 1)):
        allowed = f"1 to {most} nodes" if most > 1 else "one node"
        raise InputError(f"--mix does not take {word!r}: {name} runs on {allowed}.")
    return name, int(ranks or 1)


@options.gathered(setup=Setup, scenario=_scenario)
def study(
    setup: Setup,
    scenario: "Scenario",
    interface: Annotated[
        str | None, Option("--interface", metavar="NAME", help="The network for parallel jobs.")
    ] = None,
    scratch: Annotated[
        str | None, Option("--scratch", metavar="DIR", help="Where the io owners write.")
    ] = None,
    suite: Annotated[
        bool, Option("--suite", help="Only measure the programs, which takes seconds.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only say what load it would cause.")
    ] = False,
    yes: Annotated[bool, Option("-y", "--yes", help="Do not ask before starting.")] = False,
    save: Annotated[
        Path | None, Option("--save", metavar="FILE", help="Write the JSON here after every run.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Compare placement policies on these nodes, under a seeded load.

    Example: nodescope study -w 'node[1-4]' --jobs 30 --gap 3s --mix cpu,cg:2
    """
    from nodescope.analysis.intervals import Estimate
    from nodescope.scheduler.fleet import Fleet
    from nodescope.scheduler.study.preparation import alive, prepare
    from nodescope.scheduler.study.replay import replays
    from nodescope.scheduler.study.station import Station
    from nodescope.scheduler.study.summary import summarise

    interface, scratch = interface or setup.config.interface, scratch or setup.config.scratch
    stations = [Station(host, interface=interface) for host in setup.hosts()]
    notice = _notice(scenario, [station.name for station in stations], suite)
    expected_s = None if suite else scenario.usual_s
    plan = {"scenario": asdict(scenario), "notice": notice, "expected_s": expected_s}
    if dry_run:
        output.print_json(_spelt(plan)) if as_json else output.say(textwrap.fill(notice, 79))
        return
    output.warn(textwrap.fill(notice, 79))
    asking = not (yes or suite) and sys.stdin.isatty() and sys.stderr.isatty()
    if asking and not typer.confirm("Start?", err=True):
        raise NodescopeError("the study was not started.")

    def document() -> dict[str, Any]:
        return plan | {
            "nodes": [output.status_of(s) | {"notes": s.notes} for s in stations],
            "suite": [asdict(character) for character in known.suite.values()],
            "runs": [asdict(run) | _owners(run) | run_figures(run, runs) for run in runs],
        }

    runs: list[Run] = []
    if save and (save.is_dir() or not os.access(save if save.exists() else save.parent, os.W_OK)):
        raise InputError(f"cannot write {save}. Choose another file for --save.")
    with Fleet(setup.access()) as fleet:
        with output.progress(len(stations)) as progress:
            known = prepare(fleet, stations, () if suite else scenario.mix, scratch, progress)
        if known.suite and not as_json:
            print_suite(document()["suite"])
        for seed, run in () if suite else replays(stations, known, scenario):
            runs = [*runs, run] if run else [kept for kept in runs if kept.seed != seed]
            if run:
                total = scenario.runs_per_seed * len(scenario.seeds)
                output.warn(f"[{len(runs):{len(str(total))}}/{total}] {run_line(run, runs)}")
            elif left := fold([station.name for station in alive(stations)]):
                output.warn(f"A node was lost, so seed {seed} starts again on {left}.")
            if save:
                _save(save, document())
    figures = [
        {key: x._asdict() if isinstance(x, Estimate) else x for key, x in vars(entry).items()}
        for entry in summarise(runs, scenario.policies)
    ]
    final = document() | {"policies": figures}
    if save and known.suite:
        _save(save, final)
    if as_json:
        output.print_json(_spelt(final))
    elif figures:
        print_policies(figures, runs)
    errors = dict.fromkeys(entry.error for run in runs for entry in run.jobs if entry.error)
    failure = f"some jobs failed, and count for no policy: {'; '.join(errors)}."
    output.finish(stations, NodescopeError(failure) if errors else None)


def _owners(run: "Run") -> dict[str, Any]:
    rows = [
        {"node": node, "kind": kind, **asdict(progress)}
        for node, kinds in run.owners.items()
        for kind, progress in kinds.items()
    ]
    return {"owners": rows}


def _spelt(found: Any) -> Any:
    """With `_seconds` in keys, as in the other commands' JSON."""
    if isinstance(found, dict):
        return {re.sub("_s$", "_seconds", key): _spelt(value) for key, value in found.items()}
    return [*map(_spelt, found)] if isinstance(found, list | tuple) else found


def _notice(scenario: "Scenario", names: Sequence[str], suite: bool) -> str:
    if suite:
        return f"This will keep a core busy for a few seconds on {fold(names)}."
    least, most = map(format_number, scenario.cpu_s)
    work = least if least == most else f"{least} to {most}"
    busy = format_number(sum(scenario.cpu_s) / 2 / scenario.gap_s)
    length = plural(math.ceil(scenario.usual_s / 60), "minute")
    kinds = dict.fromkeys(scenario.owner_kinds if scenario.owners else ())
    owners = (
        f" Each node will also run up to {plural(scenario.owners, 'owner')} ({', '.join(kinds)})."
    )
    return (
        f"This will load {fold(names)} for about {length}, and longer "
        "if the nodes cannot keep up. In each of "
        f"{plural(scenario.runs_per_seed * len(scenario.seeds), 'run')}, "
        f"{plural(scenario.jobs, 'job')} of {work} CPU seconds will arrive about "
        f"{format_duration(scenario.gap_s)} apart, for a mean load of {busy}."
        + owners * bool(kinds)
        + " Each process takes up to 70 MiB of memory, at normal priority."
        + " The io owners keep rewriting a 32 KiB scratch file." * ("io" in kinds)
        + " Parallel jobs talk over TCP." * any(ranks > 1 for _, ranks in scenario.mix)
    )


def _save(path: Path, document: object) -> None:
    """A full disk must not end a study that can still print its results."""
    try:
        path.write_text(json.dumps(_spelt(document), indent=1) + "\n")
    except OSError as error:
        output.warn(f"nodescope: cannot write {path}: {error.strerror}")
