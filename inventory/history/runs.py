"""Finished jobs, and the model that was fitted to them."""

import getpass
import json
import time
from dataclasses import asdict, fields
from typing import Any

import sqlalchemy as sa

from nodescope.inventory.history.database import History
from nodescope.inventory.history.nodes import node_id
from nodescope.inventory.history.schema import models, nodes, runs
from nodescope.inventory.records import Outcome, Run


def record_run(history: History, run: Run) -> None:
    row = asdict(run) | {"login": getpass.getuser()}
    with history.writing() as connection:
        row["node_id"] = node_id(connection, history.cluster, row.pop("node"))
        connection.execute(runs.insert(), row)


def read_runs(history: History, outcome: Outcome | None = None) -> list[Run]:
    """Oldest first, under each node's main name."""
    columns = [nodes.c.name if f.name == "node" else runs.c[f.name] for f in fields(Run)]
    query = sa.select(*columns).select_from(runs.join(nodes))
    query = query.where(nodes.c.cluster == history.cluster).order_by(runs.c.time)
    with history.reading() as connection:
        rows = connection.execute(query.where(runs.c.outcome == outcome) if outcome else query)
        return [Run(*row) for row in rows]


def count_runs(history: History, workload: str) -> dict[str, int]:
    """Successful runs of a workload on each node."""
    query = sa.select(nodes.c.name, sa.func.count()).select_from(runs.join(nodes))
    query = query.where(nodes.c.cluster == history.cluster, runs.c.workload == workload)
    with history.reading() as connection:
        rows = connection.execute(query.where(runs.c.outcome == Outcome.OK).group_by(nodes.c.name))
        return {name: count for name, count in rows}


def has_sizes(history: History, workload: str) -> bool:
    query = sa.select(runs.c.id).join(nodes).where(nodes.c.cluster == history.cluster)
    sized = (
        runs.c.workload == workload,
        runs.c.outcome == Outcome.OK,
        runs.c.input_size.is_not(None),
    )
    with history.reading() as connection:
        return connection.scalar(query.where(*sized).limit(1)) is not None


def save_model(history: History, document: dict[str, Any]) -> None:
    row = {"cluster": history.cluster, "time": time.time(), "document": json.dumps(document)}
    with history.writing() as connection:
        connection.execute(models.delete().where(models.c.cluster == history.cluster))
        connection.execute(models.insert(), row)


def load_model(history: History) -> Any:
    query = sa.select(models.c.document).where(models.c.cluster == history.cluster)
    with history.reading() as connection:
        return json.loads(connection.scalar(query) or "null")
