"""The folder in which ``fit_seeds`` keeps finished seeds, and the record of the run that it belongs to."""

import json
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch.nn.parameter import is_lazy

from ..._checks import warn
from ..._files import check_version, replacing
from ...model import read_checkpoint, weights_in
from ._record import RunRecord

_VERSION = 2
_MANIFEST, _FINGERPRINT = "seeds.json", "model.json"


class SeedFolder:
    """Several runs of one configuration may fill it at once. Each holds a lock file of its own while it does.

    Args:
        path: The folder.
        look: Gives the record of this run.
    """

    def __init__(self, path: Path, look: Callable[[], RunRecord]) -> None:
        self.path, self._look, self._record = path, look, look()
        self._lock = FileLock(path / ".seeds.lock")

    def checkpoint(self, seed: int) -> Path:
        return self.path / f"seed_{seed}.ckpt"

    def write(self, seed: int, content: bytes) -> None:
        with self._lock, replacing(self.checkpoint(seed)) as scratch:
            scratch.write_bytes(content)

    @contextmanager
    def claimed(self, seeds: Sequence[int]) -> Iterator[list[int]]:
        """Yield the seeds that are missing, and keep runs of other configurations out meanwhile."""
        if not self._missing(seeds) and not os.access(self.path, os.W_OK):
            self._check("holds seeds of")
            yield []
            return
        self.path.mkdir(parents=True, exist_ok=True)
        running = FileLock(self.path / f".run-{uuid.uuid4().hex}.lock")
        with self._lock:
            self._claim()
            running.acquire()
        try:
            yield self._missing(seeds)
        finally:
            with self._lock:
                running.release()
                Path(running.lock_file).unlink(missing_ok=True)

    def _missing(self, seeds: Sequence[int]) -> list[int]:
        return [seed for seed in seeds if not self.checkpoint(seed).exists()]

    def _claim(self) -> None:
        in_use = self._in_use()
        if in_use or any(self.path.glob("seed_*.ckpt")):
            self._check("is being filled by a run of" if in_use else "holds seeds of")
            if not (self.path / _FINGERPRINT).exists():  # all that version 1 lacks
                self._write_json(_FINGERPRINT, {"fingerprint": self._record.fingerprint})
        else:
            self._write_json(_FINGERPRINT, {"fingerprint": self._record.fingerprint})
            self._write_json(_MANIFEST, {"configuration": self._record.configuration})

    def _in_use(self) -> bool:
        for path in self.path.glob(".run-*.lock"):
            try:
                with FileLock(path, timeout=0):
                    pass
            except Timeout:
                return True
            path.unlink(missing_ok=True)  # its run was killed
        return False

    def _check(self, state: str) -> None:
        manifest = self._read_json(_MANIFEST)
        unrecorded = not (self.path / _FINGERPRINT).exists()
        saved = manifest["configuration"], None if unrecorded else self._read_json(_FINGERPRINT)["fingerprint"]
        # A time, a counter or an unseeded draw differs at each look, and is no change.
        changed = self._record.changes(*saved) and self._record.repeated_in(self._look()).changes(*saved)
        if changed:
            raise ValueError(
                f"{self.path} {state} another configuration: {changed[0]} ({len(changed)} difference(s) in all). "
                "Choose another `dirpath`."
            )
        if unrecorded:
            self._check_without_fingerprint(manifest["version"])

    def _check_without_fingerprint(self, version: int) -> None:
        first = min(self.path.glob("seed_*.ckpt"), default=None)
        if (
            version == 1
            and first
            and (self._record.built_late or any(map(is_lazy, weights_in(read_checkpoint(first)).values())))
        ):
            raise ValueError(
                f"The seeds in {self.path} come from a release that gave layers built in `setup()` the same start in "
                "every seed, and repeated one dropout mask beside an unused lazy layer. Choose another `dirpath`."
            )
        warn(
            f"{self.path} has no {_FINGERPRINT}, so a change of activation, class weights or frozen layers since its "
            "seeds were trained cannot be seen. They are taken to be this model's."
        )

    def _read_json(self, name: str) -> Any:
        try:
            saved = json.loads((self.path / name).read_bytes())
        except (FileNotFoundError, ValueError) as error:
            raise ValueError(f"{self.path} holds seeds but no readable {name}. Choose another `dirpath`.") from error
        check_version(saved, _VERSION, str(self.path / name))
        return saved

    def _write_json(self, name: str, content: dict[str, Any]) -> None:
        with replacing(self.path / name) as scratch:
            scratch.write_text(json.dumps({"version": _VERSION, **content}, indent=1))
