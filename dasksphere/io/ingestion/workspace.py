"""The folder beside a store where an ingest works, so that the store changes in one step."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import locket

from dasksphere.engine.locations import Location
from dasksphere.errors import StoreError
from dasksphere.labels.replacing import draft_of, latest_whole

_LOCK = "dasksphere-ingest.lock"


@dataclass(frozen=True)
class Workspace:
    store: Path

    @property
    def folder(self) -> Path:
        return self.store.with_name(self.store.name + ".ingesting")

    @property
    def staged(self) -> Path:
        """The files read so far. It outlives a failure, so that the next run can resume."""
        return self.folder / "staged"

    @property
    def draft(self) -> Path:
        """The new store, while it is written."""
        return self.folder / "draft"

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Lock out other ingests, and tidy up after one that was killed."""
        lock = self._acquire()
        try:
            self._restore()
            _remove(self.draft)
            self.staged.mkdir(exist_ok=True)
            yield
            shutil.rmtree(self.staged, ignore_errors=True)
        except OSError as error:
            raise StoreError(
                f"Cannot write {self.store} ({error}); it is unchanged. Run this again to resume."
            ) from error
        finally:
            self._restore()
            _remove(self.draft)
            resumable = any(self.staged.glob("*/*.json"))
            lock.release()
            if not resumable:
                shutil.rmtree(self.folder, ignore_errors=True)

    def commit(self) -> None:
        """Put the draft in the store's place. If this stops halfway, `_restore` undoes it."""
        with draft_of(Location.of(self.store)) as place:
            self.draft.rename(place.path)

    def _restore(self) -> None:
        whole = Path(latest_whole(Location.of(self.store)).path)
        if not self.store.exists() and whole.exists():
            whole.rename(self.store)

    def _acquire(self) -> locket._Locker:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            names = {entry.name for entry in self.folder.iterdir()}
            if names and _LOCK not in names:
                raise StoreError(f"{self.folder} is in the way of this ingest; move it.")
            lock = locket.lock_file(os.fspath(self.folder / _LOCK), timeout=0)
            lock.acquire()
        except locket.LockError:
            raise StoreError(f"Another ingest is writing {self.store}; wait for it.") from None
        except OSError as error:
            raise StoreError(f"Cannot write beside {self.store}: {error}") from error
        return lock


def _remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
