"""Makes Numba's disk cache safe to share among processes that compile a kernel for different robots."""

import hashlib
import pickle
import secrets
from pathlib import Path
from typing import Any

import numba
from numba.core.bytecode import FunctionIdentity

# Numba names a symbol by per-process counters. Two cached kernels could then define one name for different records,
# and the linker would give both the first definition.
FunctionIdentity._unique_ids = iter(lambda: secrets.randbits(64), None)


def _hash_package_source() -> str:
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


SOURCE_HASH = _hash_package_source()


class KeyedCacheFile:
    """Stores each overload of a function in one file, which is named by the hash of its key and replaced atomically.

    Numba numbers the files in a shared index, where simultaneous writers can map one signature to another's code.
    It also checks only the function's own source file, but compiles in the functions and the constants of others.
    """

    def __init__(self, indexed_file: Any) -> None:
        """`indexed_file` is Numba's `IndexDataCacheFile`, which supplies the directory and the serializer."""
        self._indexed_file = indexed_file
        self._stamp = (numba.__version__, indexed_file._source_stamp, SOURCE_HASH)

    def _get_file_name(self, key: Any) -> str:
        key_hash = hashlib.blake2b(repr(key).encode(), digest_size=8).digest()
        return self._indexed_file._data_name(int.from_bytes(key_hash))

    def save(self, key: Any, data: Any) -> None:
        payload = self._indexed_file._dump((key, data))  # nested, since stale data may fail to unpickle
        self._indexed_file._save_data(self._get_file_name(key), (self._stamp, payload))

    def load(self, key: Any) -> Any:
        """Return the data that was saved for `key` from the current source, or None."""
        try:
            stamp, payload = self._indexed_file._load_data(self._get_file_name(key))
        except OSError:
            return None
        if stamp != self._stamp:
            return None
        stored_key, data = pickle.loads(payload)
        return data if stored_key == key else None


def enable_disk_cache(dispatcher: Any) -> None:
    """Cache the overloads of a CPU or CUDA `dispatcher`. With no writable directory, each process compiles its own."""
    try:
        dispatcher.enable_caching()
    except RuntimeError:
        return
    dispatcher._cache._cache_file = KeyedCacheFile(dispatcher._cache._cache_file)
