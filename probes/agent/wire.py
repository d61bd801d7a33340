"""The framing that both ends speak: two lengths, a JSON object, then raw bytes."""

import json
import struct
from typing import Any, Dict

HEADER = struct.Struct("!II")
MAX_FRAME_BYTES = 32 << 20  # The facts of a machine with 2,000 CPUs take under 5 MB.
READY = b"\x00nodescope agent ready\x00"
BEAT_S = 1.0
PATIENCE_S = 20  # An agent that hears nothing for this long ends itself.


def pack(message: Dict[str, Any], data: bytes = b"") -> bytes:
    text = json.dumps(message, separators=(",", ":")).encode()
    return HEADER.pack(len(text), len(data)) + text + data
