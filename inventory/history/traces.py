"""Whole series as arrays, for analysis."""

import contextlib
import functools
from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from nodescope.inventory.history.database import History
from nodescope.inventory.history.schema import bursts, nodes, series
from nodescope.inventory.records import SAMPLE, Moment, Reason, SeriesKey

Floats = NDArray[np.float64]
SERIES_AT_ONCE = 100  # In one transaction, for which writers have to wait.


@dataclass(frozen=True, eq=False, slots=True)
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
        if values.min() > 0:
            return values if self.higher_is_better else 1 / values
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
    delivered: bool = True,
) -> list[Trace]:
    """Without `delivered`, that is a stand-in and no figure: judging saves the time to read it."""
    about = series.c.unit, series.c.higher_is_better, series.c.stepped
    listed = sa.select(
        series.c.id, nodes.c.name, *about, *(series.c[f.name] for f in fields(SeriesKey))
    )
    listed = listed.join(nodes).where(nodes.c.cluster == history.cluster).order_by(series.c.id)
    with history.reading() as connection:
        heads = connection.execute(
            listed.where(series.c.probe.in_(probes)) if probes else listed
        ).all()
    heads = [head for head in heads if names is None or head.name in names]
    found, key_of = [], functools.cache(SeriesKey)
    for first in range(0, len(heads), SERIES_AT_ONCE):
        some = heads[first : first + SERIES_AT_ONCE]
        owners, *columns = _columns(history, [head[0] for head in some], delivered)
        ends = np.searchsorted(owners, [head[0] for head in some], "right").tolist()
        limits = [
            (since.limit(kind, -1e300) if since else -1e300, until.limit(kind))
            for kind in (False, True)
        ]
        for (number, node, unit, higher, stepped, *key), start, stop in zip(
            some, [0, *ends], ends, strict=False
        ):
            if since or until.dated or until.step is not None:
                times = columns[0][start:stop]
                stop = start + int(np.searchsorted(times, limits[stepped][1], "right"))
                start += int(np.searchsorted(times, limits[stepped][0]))
            if start < stop:
                own = (column[start:stop] for column in columns)
                found.append(Trace(number, node, key_of(*key), unit, higher, stepped, *own))
    return found


def _columns(history: History, ids: list[int], delivered: bool) -> list[Any]:
    """The series' ids, and then Trace's arrays. Ten million rows need the driver's own cursor."""
    marks = """4 * series_id + CASE WHEN reason = 'confirming' THEN 2 ELSE 0 END
        + CASE WHEN quiet THEN 1 ELSE 0 END"""
    query = f"""SELECT {marks}, time, capacity, busy{", delivered" * delivered} FROM bursts
        WHERE series_id IN ({",".join(map(str, ids))}) ORDER BY series_id, time, id"""
    row = np.dtype([("", "i8"), ("", "f8"), ("", "f8"), ("", "f4"), *[("", "f8")] * delivered])
    with (
        history.reading() as connection,
        contextlib.closing(connection.connection.cursor()) as cursor,
    ):
        cursor.execute(query)
        table = np.array(cursor.fetchall(), row)
    packed, times, capacity, busy, *rest = (table[name].copy() for name in row.names or ())
    return [
        packed >> 2,
        times,
        capacity,
        *(rest or [capacity]),
        packed & 1 > 0,
        busy,
        packed & 2 > 0,
    ]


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
