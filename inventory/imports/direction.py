"""Whether higher is better, where only a metric's name and unit tell."""

import re

_RATE = re.compile(r"(b|ops?|flops?|it|iter|req|per) (s|sec|second|day)\b|bandwidth|throughput")
_DURATION = re.compile(
    r"\b(ns|us|µs|ms|s|secs?|seconds|minutes|hours|(run|wall)?time|duration|elapsed|latency|lat)\b"
)


def higher_by_name(name: str) -> bool:
    words = re.sub(r"[\W_]+", " ", name.lower().replace("/", " per "))
    return bool(_RATE.search(words)) or not _DURATION.search(words)
