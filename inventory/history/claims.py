"""Work that was just placed, so that simultaneous commands do not all choose one node."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, fields

import sqlalchemy as sa

from nodescope.inventory.history.database import History
from nodescope.inventory.history.nodes import node_id
from nodescope.inventory.history.schema import claims, nodes
from nodescope.inventory.records import Placed

KEPT_S = 600  # Past their end, for a command whose look at the nodes is older.
_PLAIN = [field.name for field in fields(Placed) if field.name != "gpus"]


class Claims:
    def __init__(self, connection: sa.Connection, cluster: str, since: float) -> None:
        self._connection, self._cluster = connection, cluster
        query = sa.select(nodes.c.name, claims).join(nodes).where(nodes.c.cluster == cluster)
        self.placed: dict[str, list[Placed]] = defaultdict(list)  # By each node's main name.
        for row in connection.execute(query.where(claims.c.until > since)):
            gpus = tuple(map(int, row.gpus.split()))
            self.placed[row.name].append(Placed(**{n: getattr(row, n) for n in _PLAIN}, gpus=gpus))

    def add(self, node: str, job: Placed, until: float) -> int:
        self._connection.execute(claims.delete().where(claims.c.until < time.time() - KEPT_S))
        row = asdict(job) | {"gpus": " ".join(map(str, job.gpus)), "until": until}
        row["node_id"] = node_id(self._connection, self._cluster, node)
        return int(self._connection.scalar(claims.insert().returning(claims.c.id), row))


@contextlib.contextmanager
def open_claims(history: History, since: float, adding: bool) -> Iterator[Claims]:
    """Those that still held at `since`. While adding, nobody else can, so use no other history."""
    with history.writing() if adding else history.reading() as connection:
        yield Claims(connection, history.cluster, since)


def release_claims(history: History, ids: Iterable[int]) -> None:
    with history.writing() as connection:
        connection.execute(claims.delete().where(claims.c.id.in_(list(ids))))
