"""What a verdict on a trace may ask of the nodes, and what it finds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from nodescope.inventory.load import Load

Rates = Mapping[str, Mapping[tuple[str, str], float]]  # By probe, and pair. Higher is better.


class Evidence(Protocol):
    """What can be learned of the nodes. Each answer may cost a few seconds of probing."""

    def load(self, node: str) -> Load | None: ...
    def speeds(self, nodes: Sequence[str]) -> Mapping[str, float]: ...
    def links(self, nodes: Sequence[str]) -> Rates: ...
    def line_rate(self, node: str) -> float | None: ...  # In GB/s.


@dataclass(frozen=True)
class Finding:
    node: str
    rank: int | None
    cause: str
    reason: str
