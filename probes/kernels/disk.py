"""Scratch disk. These wait on system calls, so the agent runs them without machine code."""

from nodescope.probes.probe import Probe

BLOCK_BYTES = 1 << 20
ACTIONS = {"disk-write": "write", "disk-read": "read", "disk-fsync": "sync"}

PROBES = (
    Probe("disk-write", "disk", "GB/s", lambda shape, target: BLOCK_BYTES / 1e9),
    Probe("disk-read", "disk", "GB/s", lambda shape, target: BLOCK_BYTES / 1e9),
    Probe("disk-fsync", "disk", "ms", lambda shape, target: 1 / 1e3, higher_is_better=False),
)
