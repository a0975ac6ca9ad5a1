"""A zip file of ``fit.json`` and the ``.npy`` arrays that it cites."""

import io
import json
import os
import shutil
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO
from uuid import uuid4
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np

from semireg._saving.old_formats import format3
from semireg._saving.values import decode
from semireg._utils.records import rebuilt

FORMAT, VERSION, MANIFEST = "semireg", 4, "fit.json"
PathLike = str | os.PathLike[str]


def write_archive(path: PathLike, content: Mapping[str, Any], arrays: Sequence[np.ndarray]) -> None:
    """Write encoded ``content``. The path holds its old file or the whole new one, never a part."""
    path = _as_path(path).resolve()
    if (path.exists() and not path.is_file()) or not path.parent.is_dir():
        raise (IsADirectoryError if path.is_dir() else FileNotFoundError)(
            f"`path` must name a file in a folder that exists; got {str(path)!r}."
        )
    manifest = {"format": FORMAT, "version": VERSION, "arrays": len(arrays), "content": content}
    draft = path.with_name(f".{uuid4().hex}.tmp")
    try:
        with _open_draft(draft, path) as file:
            with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
                archive.writestr(MANIFEST, json.dumps(manifest, allow_nan=False))
                for number, array in enumerate(arrays):
                    archive.compression = ZIP_DEFLATED if _is_repetitive(array) else ZIP_STORED
                    with archive.open(f"arrays/{number}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _is_repetitive(array: np.ndarray) -> bool:
    """Only large, repetitive arrays are deflated. Inflating all would double the time to load."""
    sample = array.flat[array.size // 2 : array.size // 2 + 1000].tobytes()
    return array.nbytes > 2**20 and 3 * len(zlib.compress(sample, 1)) < len(sample)


@contextmanager
def _open_draft(draft: Path, path: Path) -> Iterator[BinaryIO]:
    """A new file with the owners and permissions of ``path``, and at no moment with wider ones."""
    old = path.stat() if path.exists() else None
    mode = 0o666 if old is None else old.st_mode & 0o600
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        if old is not None:
            if (draft.stat().st_uid, draft.stat().st_gid) != (old.st_uid, old.st_gid):
                with suppress(OSError):  # anyone may pass a file to a group that they are in
                    os.chown(draft, -1, old.st_gid)
                    os.chown(draft, old.st_uid, -1)
            if draft.stat().st_gid == old.st_gid:
                shutil.copystat(path, draft)  # with any access list; writing renews the time
            else:
                draft.chmod(old.st_mode & 0o707)
        yield file


def read_archive(path: PathLike) -> dict[str, Any]:
    """The decoded content. A file that cannot be read as a fit raises ValueError."""
    with _as_path(path).open("rb") as file:
        return _read(file, path)


def _read(file: BinaryIO, path: PathLike) -> dict[str, Any]:
    foreign = ValueError(
        f"{str(path)!r} is not a saved semireg fit. load() reads what fit.save() writes, and "
        "never a pickle."
    )
    if not b"PK\x03\x04".startswith(file.read(4)):
        raise foreign
    with reporting_damage(path):
        archive = ZipFile(file)
        manifest = json.loads(archive.read(MANIFEST)) if MANIFEST in archive.namelist() else None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise foreign
    with reporting_damage(path):
        if manifest["version"] <= VERSION:
            members = (archive.read(f"arrays/{n}.npy") for n in range(manifest["arrays"]))
            arrays = [np.load(io.BytesIO(member), allow_pickle=False) for member in members]
            is_current = manifest["version"] == VERSION
            build = rebuilt if is_current else format3.rebuilt_record
            nodes = manifest["content"]
            content = {key: decode(node, arrays, build) for key, node in nodes.items()}
            if not is_current:
                content = format3.upgraded(content, manifest["version"])
            return content | {"version": manifest["version"]}
    raise ValueError(
        f"{str(path)!r} has format version {manifest['version']}, and this semireg reads up to "
        f"version {VERSION}. Upgrade semireg to load it."
    )


@contextmanager
def reporting_damage(path: PathLike, *spared: type[Exception]) -> Iterator[None]:
    """Damage shows as any of a dozen errors from zipfile, zlib, json, NumPy and pandas."""
    try:
        yield
    except Exception as error:
        if isinstance(error, (MemoryError, ImportError, *spared)):
            raise
        raise ValueError(
            f"{str(path)!r} is truncated or damaged ({type(error).__name__}: {error}). Copy it "
            "again, or save the fit again."
        ) from error


def _as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"`path` must be a file name or a Path, not {type(path).__name__}.")
    return Path(path).expanduser()
