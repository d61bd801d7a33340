"""What traces leave in the history: shares of time as series, and a summary of each trace."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import sqlalchemy as sa

from nodescope.inventory.history.database import History
from nodescope.inventory.history.nodes import node_id
from nodescope.inventory.history.schema import bursts, packs, series, traced_jobs
from nodescope.inventory.records import SHARE_OF_TIME, Reason, SeriesKey


class Share(NamedTuple):
    metric: str
    node: str
    rank: int
    time: float
    percent: float
    higher_is_better: bool


class ShareWriter:
    """Remembers its series, since it writes every second beside a running job."""

    def __init__(self, history: History) -> None:
        self._history, self._ids = history, dict[tuple[str, str, int], int]()

    def write(self, shares: Sequence[Share], valid_s: float) -> None:
        ids = self._ids.copy()  # Ids of a failed transaction must not be kept.
        with self._history.writing() as connection:
            rows = []
            for share in shares:
                if (key := (share.metric, share.node, share.rank)) not in ids:
                    ids[key] = self._series_id(connection, share, valid_s)
                figures = dict.fromkeys(("capacity", "delivered"), round(share.percent, 2))
                # Not quiet, since a program's own pace is no verdict on the node.
                row = {"time": share.time, "quiet": False, "reason": Reason.SCHEDULED}
                rows.append({"series_id": ids[key], **row, **figures})
            connection.execute(bursts.insert(), rows)
        self._ids = ids

    def _series_id(self, connection: sa.Connection, share: Share, valid_s: float) -> int:
        key = asdict(SeriesKey.of_rank(share.metric, share.rank))
        key["node_id"] = node_id(connection, self._history.cluster, share.node)
        found = connection.scalar(sa.select(series.c.id).filter_by(**key))
        if found is None:
            about = {"unit": SHARE_OF_TIME, "higher_is_better": share.higher_is_better}
            row = key | about | {"stepped": False, "valid_s": valid_s}
            found = connection.scalar(series.insert().returning(series.c.id), row)
        connection.execute(packs.delete().filter_by(series_id=found))  # Readers do without.
        return int(found or 0)


def record_job(history: History, summary: Mapping[str, Any], timeline: Mapping[str, Any]) -> None:
    """It replaces the workload's last one. The trace's own folder keeps every summary."""
    own = {"cluster": history.cluster, "workload": summary["workload"]}
    documents = {"summary": json.dumps(summary), "timeline": json.dumps(timeline)}
    with history.writing() as connection:
        connection.execute(traced_jobs.delete().filter_by(**own))
        connection.execute(traced_jobs.insert(), own | documents | {"time": time.time()})


def read_summary(history: History, workload: str) -> Any:
    query = sa.select(traced_jobs.c.summary).filter_by(cluster=history.cluster, workload=workload)
    with history.reading() as connection:
        return json.loads(connection.scalar(query) or "null")


def read_jobs(history: History, most: int) -> list[tuple[Any, Any]]:
    """Summaries with their timelines, the newest first."""
    query = sa.select(traced_jobs.c.summary, traced_jobs.c.timeline)
    query = query.filter_by(cluster=history.cluster).order_by(traced_jobs.c.time.desc())
    with history.reading() as connection:
        return [(json.loads(a), json.loads(b)) for a, b in connection.execute(query.limit(most))]
