"""Node names, and the ranges that stand for many of them."""

import re
from collections.abc import Iterable

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

from nodescope.inventory.errors import InputError, printable

# Never a leading "-", and nothing that a shell or ssh's own % tokens would act on.
_NAME = re.compile(r"(\w[\w.\\-]*@)*[\w:][\w.:-]*", re.ASCII)


def check_name(name: str) -> str:
    if len(name) > 255 or not _NAME.fullmatch(name):
        raise InputError(f"{printable(name, 60)!r} is not a node name.")
    return name


def expand(pattern: str) -> list[str]:
    """The names in a pdsh or clush pattern such as `node[1-8],gpu3`."""
    try:
        return [check_name(name) for name in NodeSet(pattern, resolver=RESOLVER_NOGROUP)]
    except NodeSetException as error:
        raise InputError(f"cannot read the nodes {printable(pattern)!r}: {error}") from None


def fold(names: Iterable[str]) -> str:
    return str(NodeSet.fromlist(list(names), resolver=RESOLVER_NOGROUP))
