"""How a user's commands are to be started."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Job:
    folder: str
    env: Mapping[str, str] = field(default_factory=dict)
    setup: str | None = None  # Shell commands to run first, in a login shell.
    nice: bool = False

    def spec(self, argv: str | Sequence[str], gpus: Sequence[int] = ()) -> dict[str, Any]:
        """What the agent's `command.start` takes. A command in one piece is for a shell."""
        env = dict(self.env)
        if gpus:  # CUDA numbers the fastest first, unless told to count as nvidia-smi does.
            env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
            env["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, gpus))
        return {
            "argv": argv if isinstance(argv, str) else list(argv),
            "folder": self.folder,
            "env": env,
            "setup": self.setup,
            "nice": self.nice,
        }
