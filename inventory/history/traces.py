"""Whole series as arrays, for analysis."""

from collections.abc import Collection
from dataclasses import dataclass, fields

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from nodescope.inventory.history.database import History
from nodescope.inventory.history.schema import bursts, nodes, series
from nodescope.inventory.records import SAMPLE, Moment, Reason, SeriesKey

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Trace:
    """One series in time order. Figures are NaN where the answer was wrong."""

    id: int
    node: str
    key: SeriesKey
    unit: str
    higher_is_better: bool
    stepped: bool
    times: Floats
    capacity: Floats
    delivered: Floats
    quiet: NDArray[np.bool_]
    busy: Floats
    extra: NDArray[np.bool_]  # Taken to confirm a suspicion.

    def rates(self, values: Floats) -> Floats:
        """The values as positive speeds, so that a loss is a share of one."""
        if not len(values):
            return values
        middle = np.median(values)
        if middle < 0 or (middle == 0 and not self.higher_is_better):  # Shares need another zero.
            values = values - values.min() + (np.abs(values).mean() or 1)
        if self.higher_is_better:
            return values
        least = float(values[values > 0].min())  # A time of zero is a glitch.
        return 1 / np.where(values > 0, values, least)


def read_traces(
    history: History,
    until: Moment,
    since: Moment | None = None,
    names: Collection[str] | None = None,
    probes: Collection[str] | None = None,
) -> list[Trace]:
    columns = (bursts.c.time, bursts.c.capacity, bursts.c.delivered, bursts.c.quiet, bursts.c.busy)
    one = sa.select(*columns, bursts.c.reason == Reason.CONFIRMING).where(
        bursts.c.series_id == sa.bindparam("series"),
        bursts.c.time.between(sa.bindparam("since"), sa.bindparam("until")),
    )
    one = one.order_by(bursts.c.time, bursts.c.id)
    listed = sa.select(series, nodes.c.name).join(nodes).where(nodes.c.cluster == history.cluster)
    with history.reading() as connection:
        heads = connection.execute(listed.order_by(series.c.id)).all()
    found = []
    for head in heads:
        if (names is not None and head.name not in names) or (probes and head.probe not in probes):
            continue
        with history.reading() as connection:  # One at a time, so that writers need not wait long.
            limits = {"series": head.id, "until": until.limit(head.stepped)}
            limits["since"] = since.limit(head.stepped, -1e300) if since else -1e300
            rows = connection.execute(one, limits).all()
        if rows:
            times, capacity, delivered, quiet, busy, extra = np.array(
                list(zip(*rows, strict=True)), float
            )
            key = SeriesKey(*(getattr(head, field.name) for field in fields(SeriesKey)))
            about = (head.id, head.name, key, head.unit, head.higher_is_better, head.stepped)
            found.append(Trace(*about, times, capacity, delivered, quiet > 0, busy, extra > 0))
    return found


def read_raw(history: History, trace: Trace) -> Trace | None:
    """The same series with a point for each raw sample, if all its bursts still have them."""
    query = sa.select(bursts.c.time, bursts.c.quiet, bursts.c.warmups, bursts.c.samples).where(
        bursts.c.series_id == trace.id,
        bursts.c.time.between(float(trace.times[0]), float(trace.times[-1])),
        bursts.c.delivered.is_not(None),
        bursts.c.reason != Reason.CONFIRMING,
    )
    with history.reading() as connection:
        rows = connection.execute(query.order_by(bursts.c.time)).all()
    parts = []
    for end, quiet, warmups, packed in rows:
        kept = (packed or b"")[(warmups or 0) * SAMPLE.size :]
        if not kept:
            return None
        work, wall, _ = np.frombuffer(kept, "<f4").reshape(-1, 3).T.astype(float)
        values = work / wall if trace.higher_is_better else wall / work
        parts.append([end - wall.sum() + wall.cumsum(), values, np.full(len(wall), quiet)])
    if not parts:
        return None
    table = np.concatenate(parts, axis=1)
    times, values, calm = table[:, np.argsort(table[0], kind="stable")]
    about = (trace.id, trace.node, trace.key, trace.unit, trace.higher_is_better, trace.stepped)
    unknown = np.full(len(times), np.nan)
    return Trace(*about, times, values, values, calm > 0, unknown, unknown > 0)
