"""Node names, and the ranges and groups that stand for many of them."""

import math
import re
from collections.abc import Iterable, Mapping

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException
from ClusterShell.NodeUtils import GroupResolver, GroupResolverError, GroupSource, GroupSourceError

from nodescope.inventory.errors import InputError, printable

MAX_NODES = 100_000
# Never a leading "-", and nothing that a shell or ssh's own % tokens would act on.
_NAME = re.compile(
    r"(?:\w[\w.@-]*@)?(?:\w[\w.-]*|[\da-fA-F]*:[\da-fA-F.]*:[\da-fA-F:.]*)", re.ASCII
)


def check_name(name: str) -> str:
    # ssh would take a bare number as an address.
    if len(name) > 255 or not _NAME.fullmatch(name) or re.fullmatch(r"\d+(\.\d+){0,2}", name):
        raise InputError(f"{printable(name, 60)!r} is not a node name.")
    return name


def check_count(count: int, what: str) -> None:
    if count > MAX_NODES:
        raise InputError(f"{printable(what, 60)} has more than the limit of {MAX_NODES:,} nodes.")


def _size(ranges: str) -> int:
    spans = re.findall(r"(\d{1,30})(?:-(\d{1,30}))?(?:/\d+)?", ranges)
    return sum(max(0, int(last or first) - int(first)) + 1 for first, last in spans)


def terms(pattern: str) -> list[str]:
    """Split at the commas and spaces that stand outside brackets."""
    return re.findall(r"(?:\[[^\]]*\]|[^,\s])+", pattern)


def expand(pattern: str, groups: Mapping[str, Iterable[str]] | None = None) -> list[str]:
    """The names in a pdsh or clush pattern such as `node[1-8],@gpu!node3`.

    Without `groups`, those of the user's own ClusterShell set-up apply.
    """
    if _NAME.fullmatch(pattern):
        return [check_name(pattern)]
    parts = re.findall(r"(?:\[[^\]]*\]|[^,\s!&^])+", pattern)
    sizes = (math.prod(map(_size, re.findall(r"\[([^\]]*)\]", part))) for part in parts)
    check_count(sum(sizes), pattern)  # Before anything is built.
    resolver = None
    if groups is not None:
        pattern = re.sub(r"(?<![\w.-])@[^,\s!&^]+", lambda match: match[0].lower(), pattern)
        named = {part[1:].lower() for part in parts if part.startswith("@") and "[" not in part}
        if unknown := sorted(named - {"*", *groups}):
            known = printable(", ".join(sorted(groups, key=lambda group: "=" in group)), 300)
            raise InputError(
                f"the inventory has no group @{printable(unknown[0])}. It has {known}."
            )
        members = {name: ",".join(nodes) for name, nodes in groups.items()}
        resolver = GroupResolver(GroupSource("inventory", members, members.get("all")))
    try:
        names = list(NodeSet(",".join(terms(pattern)), resolver=resolver))
    except (NodeSetException, GroupResolverError, GroupSourceError, ValueError) as error:
        hint = " Groups come from an inventory: name one with -i." * ("@" in pattern and not groups)
        cause = f"cannot read the nodes {printable(pattern)!r} ({printable(error)})."
        raise InputError(cause + hint) from None
    return [check_name(name) for name in names]


def fold(names: Iterable[str]) -> str:
    """Imported names can be any text, and those stay as they are."""
    names = list(names)
    odd = [name for name in names if not re.fullmatch(r"[A-Za-z][\w.-]*", name, re.ASCII)]
    ranges = NodeSet.fromlist(list({*names} - {*odd}), resolver=RESOLVER_NOGROUP)
    return ",".join(filter(None, [str(ranges), *odd]))
