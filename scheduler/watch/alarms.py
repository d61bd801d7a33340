"""From verdicts to alerts that come once, recover once, and do not flap. No I/O."""

import secrets
from dataclasses import dataclass, field
from typing import Any

from nodescope.inventory.units import format_time

RECOVERY_HOLDS = 3  # A recovery must last this many times as long as trouble must.
RELAPSE_S = 3600  # Trouble that is back within this time doubles the wait for its next recovery.
FIRST_RELAPSE_WAIT_S = 120


@dataclass
class Alarm:
    """What has been said about one node."""

    incident: str = ""  # The last one.
    told: list[str] = field(default_factory=list)  # The verdicts announced in this incident.
    pending: str | None = None  # What has been seen since `since`, and is not yet announced.
    since: float = 0
    relapses: int = 0
    ended: float = 0

    def step(self, trouble: str, now: float, hold_s: float) -> str | None:
        """Given the verdict if it is trouble, else "": "firing", "resolved" or nothing to say."""
        if trouble in self.told or not (trouble or self.told):
            self.pending = None
            return None
        if self.pending != trouble or self.since > now:
            self.pending, self.since = trouble, now
        wait_s = hold_s if trouble else RECOVERY_HOLDS * hold_s
        if self.relapses and not trouble:
            wait_s = max(wait_s, min(RELAPSE_S, FIRST_RELAPSE_WAIT_S * 2 ** (self.relapses - 1)))
        if now - self.since < wait_s:
            return None
        self.pending = None
        if not trouble:
            self.told, self.ended = [], now
            return "resolved"
        if not self.told:
            self.incident = secrets.token_hex(8)
            self.relapses = min(10, self.relapses + 1) if now - self.ended < RELAPSE_S else 0
        self.told = [*self.told, trouble]
        return "firing"


def alert(
    status: str, incident: str, node: str | None, verdict: str, reason: str, now: float
) -> dict[str, Any]:
    who = node or "the cluster"
    text = f"{who} is {verdict}: {reason}" if status == "firing" else f"{who} has recovered"
    # Chat services read these three as markup.
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return {
        "id": secrets.token_hex(8),
        "incident": incident,
        "status": status,
        "time": format_time(now),
        "node": node,
        "verdict": verdict,
        "reason": reason,
        "text": text,
    }
