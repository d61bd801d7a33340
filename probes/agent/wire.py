"""The framing that both ends speak: two lengths, a message, then raw bytes.

Requests are marshalled, since the agent trusts its controller. Replies are JSON, since the
controller trusts no node. Importing `json` would double the agent's start-up time.
"""

import struct
from _json import encode_basestring_ascii as quoted
from typing import Any

HEADER = struct.Struct("!II")
MARSHAL_VERSION = 2  # Every Python 3 reads it alike.
MAX_FRAME_BYTES = 32 << 20  # The facts of a machine with 2,000 CPUs take under 5 MB.
READY = b"\x00nodescope agent ready\x00"
BEAT_S = 1.0
PATIENCE_S = 20  # An agent that hears nothing for this long ends itself.


def frame(message: bytes, data: bytes = b"") -> bytes:
    return HEADER.pack(len(message), len(data)) + message + data


def to_json(value: Any) -> str:
    if isinstance(value, str):
        return quoted(value)
    if isinstance(value, dict):
        return "{" + ",".join(quoted(k) + ":" + to_json(v) for k, v in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ",".join(map(to_json, value)) + "]"
    return "null" if value is None else repr(value).lower()
