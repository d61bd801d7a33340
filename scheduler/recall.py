"""Using a stored look at a node in place of our own."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace

from nodescope.inventory.errors import NodeError, number
from nodescope.inventory.history.database import History
from nodescope.inventory.history.loads import last_looks
from nodescope.inventory.history.nodes import main_names
from nodescope.inventory.history.watches import read_watched
from nodescope.inventory.load import parse_load
from nodescope.scheduler.fleet import Visit
from nodescope.scheduler.needs import FRESH_S, Needs, lacks_room


def recall(history: History, visits: Sequence[Visit], needs: Needs) -> dict[str, str]:
    """Fill in the visits that a watcher has seen lately. Returns why some cannot take the job."""
    looks, unfit = read_watched(history, "look"), {}
    for visit in visits:
        with contextlib.suppress(LookupError, TypeError, ValueError):  # We then look for ourselves.
            look = looks[visit.name]
            if abs(time.time() - number(look["time"])) > FRESH_S:
                continue
            if "error" in look:
                visit.error = NodeError("unreachable", look["error"], "So says its watcher.")
            else:
                physical = max(1, int(number(look["load"]["physical"])))
                visit.load = replace(parse_load(look["load"]), physical=physical)
                visit.time, visit.watched = look["time"], frozenset(map(str, look["probes"]))
                if reason := lacks_room(needs, visit.load):
                    unfit[visit.name] = reason
            visit.recalled = True
    return unfit


def recall_any(history: History, visits: Sequence[Visit], needs: Needs) -> dict[str, str]:
    """As `recall`, but with a look of any age where there is no fresh one."""
    unfit, looks, main = recall(history, visits, needs), last_looks(history), main_names(history)
    for visit in visits:
        if not visit.recalled:
            visit.recalled = True
            visit.time, found = looks.get(main.get(visit.name, ""), (0, "never seen"))
            if isinstance(found, str):
                visit.error = NodeError("unreachable", found)
                continue
            visit.load = found
            if reason := lacks_room(needs, found):
                unfit[visit.name] = reason
    return unfit
