"""The user's detached jobs, kept in their own folder since they hold commands."""

import contextlib
import json
import os
import secrets
import shutil
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from nodescope.inventory.errors import InputError, NodescopeError
from nodescope.inventory.folders import data_folder
from nodescope.inventory.history.database import History
from nodescope.inventory.hosts import Host
from nodescope.inventory.transports import Access, Transport
from nodescope.inventory.transports.request import Request
from nodescope.scheduler.jobs.ledger import explained

FORMAT = 1
RECORD = "job.json"


@dataclass(frozen=True)
class Detached:
    id: int
    token: str  # Names its folders on the nodes, which other controllers use too.
    time: float
    title: str
    results: Path
    hosts: Sequence[Host]
    access: Access
    db: str
    cluster: str

    def spool(self, node: str) -> str:
        return f"{self.token}-{node}"  # Nodes may share a home.

    def _mark(self, node: str) -> Path:
        return _root() / str(self.id) / f"on-{node}"

    def holders(self) -> list[str]:
        """The nodes where it may still have a process or a folder."""
        return [host.name for host in self.hosts if self._mark(host.name).exists()]

    def hold(self, node: str, claim: int | None) -> None:
        with explained(_root()):
            self._mark(node).write_text(str(claim or ""))

    def let_go(self, node: str) -> list[int]:
        """Returns its claims on that node."""
        with explained(_root()), contextlib.suppress(FileNotFoundError):
            claims = self._mark(node).read_text().split()
            self._mark(node).unlink()
            return list(map(int, claims))
        return []


def _root() -> Path:
    return data_folder() / "jobs"


def _ids() -> list[int]:
    return sorted(int(path.name) for path in _root().glob("*") if path.name.isdecimal())


def register(
    title: str, results: Path | None, hosts: Sequence[Host], access: Access, history: History
) -> Detached:
    """Without `results`, its output is kept beside its record."""
    with explained(_root()):
        _root().mkdir(mode=0o700, exist_ok=True)
        number = max(_ids(), default=0) + 1
        while True:
            try:
                (folder := _root() / str(number)).mkdir()
                break
            except FileExistsError:
                number += 1
        config = access.ssh_config and access.ssh_config.absolute()
        access = replace(access, ssh_config=config)
        place = (results or folder).absolute()
        job = Detached(
            number,
            secrets.token_hex(6),
            time.time(),
            title,
            place,
            hosts,
            access,
            history.location,
            history.cluster,
        )
        draft = folder / "draft"
        draft.write_text(json.dumps({"format": FORMAT} | asdict(job), default=os.fspath))
        draft.replace(folder / RECORD)
    return job


def registered(ids: Sequence[int] = ()) -> list[Detached]:
    """These jobs, or all of them."""
    known = [number for number in _ids() if (_root() / str(number) / RECORD).exists()]
    if missing := [number for number in ids if number not in known]:
        raise InputError(f"there is no job {missing[0]}. `nodescope jobs` lists them.")
    return [_read(_root() / str(number) / RECORD) for number in dict.fromkeys(ids or known)]


def _read(path: Path) -> Detached:
    try:
        with explained(path.parent):
            found = json.loads(path.read_bytes())
        if found.pop("format") != FORMAT:
            raise NodescopeError(f"a newer nodescope wrote {path}. Upgrade nodescope.")
        way = found["access"]
        config = way["ssh_config"] and Path(way["ssh_config"])
        found["access"] = Access(
            Transport(way["transport"]), config, way["python"], slurm=Request(**way["slurm"])
        )
        found["hosts"] = [Host(**host) for host in found["hosts"]]
        return Detached(**found | {"results": Path(found["results"])})
    except (ValueError, LookupError, TypeError, AttributeError):
        raise NodescopeError(f"{path} is damaged. Remove its folder.") from None


def forget(job: Detached) -> None:
    with explained(_root()):
        shutil.rmtree(_root() / str(job.id))
