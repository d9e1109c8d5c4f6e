"""Be a folder's only writer.

On disk that is a file lock, which the system frees when its process dies. On S3 it is a lease: an object that is
created only if it is absent, renewed while its holder lives, and taken over once it has lapsed.
"""

import json
import os
import platform
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock, Timeout

from daskmiml.errors import StoreError
from daskmiml.storage.paths import S3, Place, filesystem, make_folder, naming_failures, remove_file

LOCK = ".lock"
RENEW_SECONDS = 10
LAPSE_SECONDS = 60  # several renewals may fail before a living writer loses its lease


class Lock:
    def confirm(self) -> None:
        """Raise unless this is still the only writer. A file lock can't be lost."""


@contextmanager
def locked(folder: Place) -> Iterator[Lock]:
    """Make the folder if need be, and hold its lock. A second writer is refused at once."""
    with naming_failures(folder):
        make_folder(folder)
    if isinstance(folder, Path):
        file_lock = FileLock(folder / LOCK, timeout=0, thread_local=False)
        with naming_failures(folder / LOCK):
            try:
                file_lock.acquire()
            except Timeout:
                raise _in_use(folder) from None
        try:
            yield Lock()
        finally:
            file_lock.release()
    elif folder.protocol in S3:
        lease = Lease(folder)
        try:
            yield lease
        finally:
            lease.release()
    else:
        yield Lock()


class Lease(Lock):
    """Every write of it is conditional, so of two writers that try at once S3 lets only one through."""

    def __init__(self, folder: Place) -> None:
        self.folder = folder
        self._files = filesystem(folder)
        bucket, key, _ = self._files.split_path(str(folder / LOCK))
        self._address = {"Bucket": bucket, "Key": key}
        self._renewing = threading.Lock()
        self._released = threading.Event()
        with naming_failures(folder):
            if not self._put(IfNoneMatch="*") and not self._take_over():
                raise _in_use(folder, f" (a killed run is forgotten after {LAPSE_SECONDS} seconds)")
        threading.Thread(target=self._keep_alive, daemon=True).start()

    def confirm(self) -> None:
        with self._renewing:
            if self._released.is_set() or not self._put(IfMatch=self._etag):
                raise StoreError(f"another run took over {self.folder} while this one was stalled; run it again")

    def release(self) -> None:
        with suppress(StoreError, OSError):  # then it is another's, or will lapse
            try:
                self.confirm()
            finally:
                with self._renewing:
                    self._released.set()
            remove_file(self.folder / LOCK)

    def _keep_alive(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            with suppress(StoreError, OSError):  # the writer finds out when it confirms
                self.confirm()

    def _put(self, **condition: str) -> bool:
        # The nonce gives each renewal a new ETag, so that a takeover fails if the holder renews first.
        holder = {"machine": _machine(), "pid": os.getpid(), "nonce": uuid.uuid4().hex}
        try:
            answer = self._files.call_s3("put_object", **self._address, Body=json.dumps(holder), **condition)
        except OSError as error:
            if _status(error) in (404, 409, 412):  # gone, being written, or not as the condition says
                return False
            raise
        self._etag: str = answer["ETag"]
        return True

    def _take_over(self) -> bool:
        try:
            head = self._files.call_s3("head_object", **self._address)
            holder = json.loads(self._files.cat_file(str(self.folder / LOCK)) or "{}")
        except FileNotFoundError:
            return self._put(IfNoneMatch="*")
        # Both times are the server's, so this machine's clock doesn't matter.
        now = parsedate_to_datetime(head["ResponseMetadata"]["HTTPHeaders"]["date"][:29])
        has_lapsed = (now - head["LastModified"]).total_seconds() > LAPSE_SECONDS
        has_died = holder.get("machine") == _machine() and not psutil.pid_exists(holder["pid"])
        return (has_lapsed or has_died) and self._put(IfMatch=head["ETag"])


def _machine() -> str:
    """Names the set of processes that this one can see. Containers may share a host name, but not that."""
    namespace = Path("/proc/self/ns/pid")
    return f"{platform.node()} {psutil.boot_time()} {namespace.readlink() if namespace.is_symlink() else ''}"


def _status(error: OSError) -> int | None:
    response: Any = getattr(error.__cause__, "response", {})
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode")


def _in_use(folder: Place, remark: str = "") -> StoreError:
    return StoreError(f"{folder} is in use by another run; wait for that one to end{remark}")
