"""The looks that were taken at nodes."""

from collections import defaultdict

import sqlalchemy as sa

from nodescope.inventory.history.database import History
from nodescope.inventory.history.schema import loads, nodes


def read_demand(
    history: History, now: float, slot_s: float, slots: int
) -> dict[str, dict[int, float]]:
    """Each node's mean demand in each slot of time, by the slot's age. The newest has age 0."""
    age = sa.cast((now - loads.c.time) / slot_s, sa.Integer).label("age")
    query = sa.select(nodes.c.name, age, sa.func.avg(loads.c.demand)).join(loads)
    recent = loads.c.time.between(now - slot_s * (slots - 1), now)
    query = query.where(nodes.c.cluster == history.cluster, recent).group_by(nodes.c.name, age)
    found: dict[str, dict[int, float]] = defaultdict(dict)
    with history.reading() as connection:
        for name, slot, demand in connection.execute(query):
            found[name][slot] = demand
    return found
