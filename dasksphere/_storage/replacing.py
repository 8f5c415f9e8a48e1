"""Replacing a file or a zarr group so that, at every moment, a whole one can be found.

On a disk, the new group is written beside the old. The old then moves to NAME.dasksphere-previous,
the new takes its place, and the old is deleted. For buckets, see `journal`.
"""

import os
import secrets
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from dasksphere._storage import journal
from dasksphere._storage.journal import ROOT_METADATA, Journal
from dasksphere._storage.urls import WORKING, Location, reason
from dasksphere.errors import StoreError

FORMAT_2_ROOTS = (".zgroup", ".zarray")


@contextmanager
def replacing_file(target: Location | Path, tag: str | None = None) -> Iterator[Path]:
    """A local path of the same name, which replaces `target` if the block ends without an error.

    A writer that names its draft by a `tag` clears what a killed run left under that name.
    """
    if isinstance(target, Location) and not target.is_local:
        with TemporaryDirectory() as scratch:
            draft = Path(scratch, PurePosixPath(target.path).name)
            yield draft
            with target.errors("write"):  # an object appears only once all of it has arrived
                target.fs.put_file(str(draft), target.path)
        return
    path = target if isinstance(target, Path) else Path(target.path)
    draft = path.with_name(_draft_name(tag)) / path.name
    try:
        draft.parent.mkdir(exist_ok=True)
        yield draft
        with draft.open("r+b") as file:  # or a crash could keep the name and lose the contents
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(draft.parent, ignore_errors=True)


@contextmanager
def replacing_group(
    target: Location,
    *,
    keep: Collection[str] = (),
    check: Callable[[], None] = lambda: None,
    tag: str | None = None,
    shared: bool = True,
) -> Iterator[Location]:
    """A place to write a zarr group, which replaces `target` if the block ends without an error.

    `keep` names files and folders of the old group that stay, and are not copied. `check` is
    called at the last moment, and raises if `target` is not to be replaced after all. `tag` is as
    for `replacing_file`. Unless the draft is `shared` with workers, that of a bucket is local.
    """
    if keep:
        restore(target)
    with _draft_for(target, tag, shared) as draft:
        yield draft
        with target.errors("write"):
            if target.is_local:
                check()
                _rename_into_place(draft, target, keep)
            else:
                _copy_into_place(draft, target, keep, check)


def latest_whole(target: Location) -> Location:
    """`target` or, if replacing it was cut short, the old group."""
    return read_root(target)[0]


def read_root(target: Location) -> tuple[Location, bytes | None]:
    """`latest_whole(target)`, and its root metadata if it has any in zarr's format 3."""
    root, aside = target.all_of(target.child(ROOT_METADATA).read, partial(_root_aside, target))
    if found := Journal.parse(root):
        return found.old_group(target), None if found.root is None else found.root.encode()
    if aside and not root and not any(target.child(name).stamp() for name in FORMAT_2_ROOTS):
        return previous(target), aside
    return target, root


def _root_aside(target: Location) -> bytes | None:
    if target.has_parent:  # beside a bucket lies somebody else's
        with suppress(PermissionError):  # a bucket's key may be confined to the target
            return previous(target).child(ROOT_METADATA).read()
    return None


def restore(target: Location) -> None:
    """Put the old group back at `target`, if replacing it was cut short."""
    with target.errors("write"):
        old = latest_whole(target)
        if old.detours:
            journal.restore(target)
        elif old is not target:
            _move_back(old, target)


def previous(target: Location) -> Location:
    """Where the old group waits on a disk; version 0.1.0 used that place in buckets too."""
    return target.beside(f"{WORKING}previous")


def has_root(group: Location) -> bool:
    return group.child(ROOT_METADATA).stamp() is not None


def discard(group: Location) -> None:
    """Tidy up without hiding the error that made it necessary."""
    with suppress(Exception):
        _delete(group)
    if group.is_local:  # another thread may be deleting it too, and that stops both short
        shutil.rmtree(group.path, ignore_errors=True)


def _draft_name(tag: str | None) -> str:
    return f"{WORKING}draft-{tag or secrets.token_hex(4)}"


@contextmanager
def _draft_for(target: Location, tag: str | None, shared: bool) -> Iterator[Location]:
    try:
        if not (target.is_local or shared):
            with TemporaryDirectory() as scratch:
                yield Location.of(scratch)
            return
        draft = (target.beside if target.is_local else target.child)(_draft_name(tag))
        if tag:
            with target.errors("write"):
                _delete(draft)
        try:
            yield draft
        except BaseException:
            discard(draft)
            raise
    except OSError as error:
        raise StoreError(f"Cannot write {target.name} ({reason(error)}).") from None


def _copy_into_place(
    draft: Location, target: Location, keep: Collection[str], check: Callable[[], None]
) -> None:
    found: list[object] = []
    journal.commit(
        draft,
        target,
        keep,
        lambda: found.extend(target.all_of(partial(latest_whole, target), check)),
    )
    if previous(target) in found:
        discard(previous(target))


def _rename_into_place(draft: Location, target: Location, keep: Collection[str]) -> None:
    restore(target)
    for name in keep:
        _link(Path(target.path, name), Path(draft.path, name))
    old = previous(target)
    _delete(old)
    with suppress(FileNotFoundError):
        Path(target.path).rename(old.path)
    try:
        Path(draft.path).rename(target.path)
    except BaseException:
        with suppress(OSError):
            Path(old.path).rename(target.path)
        raise
    discard(old)


def _link(old: Path, new: Path) -> None:
    """Give the draft what it lacks of the old file or folder."""
    new.parent.mkdir(parents=True, exist_ok=True)
    if old.is_dir() and not old.is_symlink():
        new.mkdir(exist_ok=True)
        for entry in old.iterdir():
            _link(entry, new / entry.name)
    elif not os.path.lexists(new):
        try:
            os.link(old, new, follow_symlinks=False)
        except (OSError, NotImplementedError):  # the file system has no hard links
            shutil.copy2(old, new, follow_symlinks=False)


def _move_back(old: Location, target: Location) -> None:
    if target.is_local:
        Path(old.path).rename(target.path)
        return
    files = old.files()
    root = {ROOT_METADATA: files.pop(ROOT_METADATA)}
    target.delete()
    journal.copy_files(old, target, files)
    journal.copy_files(old, target, root)
    _delete(old)


def _delete(group: Location) -> None:
    """Its root metadata first, so that what is left never passes for a group."""
    if has_root(group):
        group.fs.rm_file(f"{group.path}/{ROOT_METADATA}")
    group.delete()
