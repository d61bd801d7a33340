"""Opening the history, and its transactions."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from nodescope.inventory.errors import HistoryError, InputError
from nodescope.inventory.history import schema
from nodescope.inventory.history.location import path_of

LOCK_WAIT_S = 30
DEFAULT_CLUSTER = "default"


class History:
    """One cluster's view of a history. The functions beside this file read and write it."""

    def __init__(self, location: str | None = None, cluster: str = DEFAULT_CLUSTER) -> None:
        self.cluster = cluster
        self._name = location or "the history"
        self._lock = threading.RLock()  # Threads queue here, which is fairer than SQLite's polling.
        with self._explained():
            path = self.path = path_of(location)
            self._name, self.location = str(path), str(path.absolute())
            path.parent.mkdir(parents=True, exist_ok=True)
        # The journal stays in its default mode, because WAL fails on NFS.
        self._engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(path)),
            connect_args={"timeout": LOCK_WAIT_S, "isolation_level": None},
        )
        sa.event.listen(self._engine, "connect", _configure)
        with self.reading() as connection:
            ready = self._has_schema(connection)
        if not ready:
            with self.writing() as connection:
                if not self._has_schema(connection):  # Another controller may have come first.
                    schema.metadata.create_all(connection, checkfirst=False)
                    connection.execute(schema.version.insert().values(version=schema.VERSION))

    def _has_schema(self, connection: sa.Connection) -> bool:
        tables = sa.inspect(connection).get_table_names()
        if not tables:
            return False
        if schema.version.name not in tables:
            raise InputError(f"{self._name} is some other program's database. Choose another --db.")
        found = connection.scalar(sa.select(schema.version.c.version))
        if found != schema.VERSION:
            raise HistoryError(
                f"{self._name} has schema version {found}, and this nodescope reads "
                f"version {schema.VERSION}. Upgrade nodescope."
            )
        return True

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.IntegrityError, sa.exc.ProgrammingError):
            raise  # Our own bugs.
        except (sa.exc.DatabaseError, OSError) as error:
            cause = getattr(error, "orig", None) or getattr(error, "strerror", error)
            raise HistoryError(
                f"cannot use the history {self._name}: {cause}. "
                "Check its disk and permissions, or choose another with --db."
            ) from None

    @contextlib.contextmanager
    def _transaction(self, begin: str) -> Iterator[sa.Connection]:
        with self._lock, self._explained(), self._engine.begin() as connection:
            connection.exec_driver_sql(begin)
            yield connection

    def reading(self) -> contextlib.AbstractContextManager[sa.Connection]:
        return self._transaction("BEGIN")

    def writing(self) -> contextlib.AbstractContextManager[sa.Connection]:
        # The lock is taken at once, because two readers that both begin to write would deadlock.
        return self._transaction("BEGIN IMMEDIATE")

    def shrink(self) -> None:
        """Give the space of deleted data back to the file system."""
        with self._lock, self._explained(), self._engine.connect() as connection:
            connection.exec_driver_sql("VACUUM")

    def close(self) -> None:
        self._engine.dispose()


def _configure(connection: Any, record: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
