"""Opening the history, and its transactions."""

import contextlib
import copy
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import sqlalchemy as sa

from nodescope.inventory.errors import HistoryError, InputError, printable
from nodescope.inventory.history import backends, schema
from nodescope.inventory.history.location import DEFAULT_CLUSTER, is_server, path_of

NOT_ALLOWED = "42501"  # PostgreSQL's code for a lacking privilege.


class History:
    """One cluster's view of a history. The functions beside this file read and write it."""

    def __init__(self, location: str | None = None, cluster: str = DEFAULT_CLUSTER) -> None:
        self.cluster = cluster
        self.path: Path | None = None
        self._lock = threading.RLock()  # Threads queue here, which is fairer than SQLite's polling.
        if location and is_server(location):
            self._backend, self.location = backends.postgresql(location), location
        else:
            try:
                self.path = path_of(location)
                self.path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise _unusable(location or "in your data folder", error.strerror) from None
            self._backend, self.location = backends.sqlite(self.path), str(self.path.absolute())
        self.name = self._backend.name
        with self.reading() as connection:
            ready = self._has_schema(connection)
        if not ready:
            with self.writing() as connection:
                if not self._has_schema(connection):  # Another controller may have come first.
                    schema.metadata.create_all(connection, checkfirst=False)
                    connection.execute(schema.version.insert().values(version=schema.VERSION))

    def of(self, cluster: str) -> Self:
        view = copy.copy(self)
        view.cluster = cluster
        return view

    def clusters(self) -> Sequence[str]:
        query = sa.select(schema.nodes.c.cluster).distinct().order_by(schema.nodes.c.cluster)
        with self.reading() as connection:
            return connection.scalars(query).all()

    def _has_schema(self, connection: sa.Connection) -> bool:
        tables = sa.inspect(connection).get_table_names()
        if not tables:
            return False
        if schema.version.name not in tables:
            raise InputError(f"{self.name} is some other program's database. Choose another --db.")
        found = connection.scalar(sa.select(schema.version.c.version))
        if found != schema.VERSION:
            raise HistoryError(
                f"{self.name} has schema version {found}, and this nodescope reads "
                f"version {schema.VERSION}. Upgrade nodescope."
            )
        return True

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        driver = self._backend.engine.dialect.loaded_dbapi
        try:
            yield
        except (sa.exc.DBAPIError, driver.Error, OSError) as error:
            cause = getattr(error, "orig", None) or getattr(error, "strerror", error)
            bug = isinstance(error, sa.exc.IntegrityError | sa.exc.ProgrammingError)
            if bug and getattr(cause, "sqlstate", NOT_ALLOWED * (not self.path)) not in (
                NOT_ALLOWED,
                None,
            ):
                raise
            text = str(cause).partition("\n")[0]
            for secret in self._backend.secrets:
                text = text.replace(secret, "***")
            raise _unusable(self.name, text) from None

    @contextlib.contextmanager
    def _transaction(self, begin: str) -> Iterator[sa.Connection]:
        with self._lock, self._explained(), self._backend.engine.begin() as connection:
            if begin:
                connection.exec_driver_sql(begin)
            yield connection

    def reading(self) -> contextlib.AbstractContextManager[sa.Connection]:
        return self._transaction(self._backend.reading)

    def writing(self) -> contextlib.AbstractContextManager[sa.Connection]:
        return self._transaction(self._backend.writing)

    def shrink(self) -> None:
        """Give the space of deleted data back to the file system. A server does that itself."""
        if self.path:
            with self._lock, self._explained(), self._backend.engine.connect() as connection:
                connection.exec_driver_sql("VACUUM")

    def close(self) -> None:
        self._backend.engine.dispose()


def _unusable(name: str, cause: object) -> HistoryError:
    what = "the server and your login" if is_server(name) else "its disk and permissions"
    return HistoryError(
        f"cannot use the history {name}: {printable(cause, 300).rstrip('.')}. "
        f"Check {what}, or choose another with --db."
    )
