"""Keeping the runtime model in step with the history. Fitting is slow, so `best` only reads it."""

import contextlib
from collections.abc import Sequence

from nodescope import analysis
from nodescope.inventory.history.bursts import latest_states
from nodescope.inventory.history.database import History
from nodescope.inventory.history.runs import load_model, read_runs, save_model
from nodescope.inventory.records import Outcome
from nodescope.scheduler.profiles import DEFAULT_PROFILE, PROFILES
from nodescope.scheduler.speeds import speed_of

FEATURES = tuple(PROFILES[DEFAULT_PROFILE])


def digest(history: History) -> None:
    """After new measurements: bring up to date all that ranking reads ready-made."""
    from nodescope.scheduler.health.verdicts import refresh

    refresh(history)
    refit(history)


def refit(history: History) -> analysis.RuntimeModel | None:
    runs = [run for run in read_runs(history, Outcome.OK) if run.seconds]
    if not runs:
        return None
    probes = {
        node: {name: s.rate for name in FEATURES if (s := speed_of(states, name, 1, since=0))}
        for node, states in latest_states(history, FEATURES).items()
    }
    runs = [run for run in runs if run.node in probes]
    model = analysis.RuntimeModel().fit(
        probes,
        [(run.workload, run.node, run.seconds or 0) for run in runs],
        sizes=[run.input_size for run in runs],
        cores=[run.cores for run in runs],
        loads=[run.load for run in runs],
    )
    save_model(history, model.to_dict())
    return model


def predict(
    history: History,
    workload: str,
    nodes: Sequence[str],
    shares: Sequence[float],
    cores: int,
    size: float | None,
) -> analysis.Prediction | None:
    """None where the model cannot speak for this workload on these nodes."""
    load = [as_load(share) for share in shares]

    def ask(model: analysis.RuntimeModel) -> analysis.Prediction:
        return model.predict(workload, nodes, size=size, cores=cores, load=load)

    # The stored model may be older than a node or the workload, or damaged.
    with contextlib.suppress(ValueError):
        return ask(analysis.RuntimeModel.from_dict(load_model(history)))
    model = refit(history)
    with contextlib.suppress(ValueError):
        return ask(model) if model else None
    return None


def as_load(share: float) -> float:
    return min(0.999, max(0.0, 1 - share))
