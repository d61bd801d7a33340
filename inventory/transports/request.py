"""What to ask of Slurm."""

from dataclasses import dataclass

QUEUE_WAIT_S = 60


@dataclass(frozen=True)
class Request:
    partition: str | None = None
    account: str | None = None
    time_s: float | None = None
    wait_s: float | None = QUEUE_WAIT_S
    idle_only: bool = False
    exclusive: bool = False
    # For a user's job. A probe takes what is free.
    cpus: int = 0
    memory_bytes: int = 0
    gpus: int = 0
