"""LLNL's genders: a host range, and then its attributes."""

import re
from pathlib import Path

from nodescope.inventory.errors import InputError
from nodescope.inventory.formats.hostfile import SETTINGS, alike
from nodescope.inventory.formats.lines import content_lines, located, tighten
from nodescope.inventory.hosts import Inventory
from nodescope.inventory.names import expand


def _looks_like(words: list[str]) -> bool:
    if len(words) != 2 or alike(words) or words[1].partition("=")[0].lower() in SETTINGS:
        return False
    return bool(re.search("[,=]", words[1]) or re.search(r"^[a-z].*\d", words[0], re.IGNORECASE))


def read(path: Path, text: str) -> Inventory | None:
    rows = [(number, tighten(line).split()) for number, line in content_lines(text)]
    votes = [_looks_like(words) for _, words in rows if len(words) > 1]
    # A lone "gpu1 node2" is more likely two hosts.
    two_hosts = len(rows) == 1 and re.fullmatch(r"[\w.-]*\d[\w.-]*", rows[0][1][-1])
    if "genders" not in path.name.lower() and (2 * sum(votes) <= len(votes) or two_hosts):
        return None
    inventory = Inventory()
    for number, words in rows:
        with located(path, number):
            if len(words) > 2:
                raise InputError("a genders line is hosts, a space, then attributes with commas.")
            names = expand(words[0], {})
            for name in names:
                inventory.add(name)
        for attribute in filter(None, "".join(words[1:]).split(",")):
            inventory.group(attribute, names)
            inventory.group(attribute.partition("=")[0], names)
    return inventory
