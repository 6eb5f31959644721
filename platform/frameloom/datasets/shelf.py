"""Text that waits on disk until it is needed. A million sources' marks would fill the memory."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator

from ..storage.files import as_user_error


class Shelved:
    """`str` gives the text, while its shelf is open."""

    __slots__ = ("_descriptor", "_size", "_start")

    def __init__(self, descriptor: Callable[[], int], start: int, size: int) -> None:
        self._descriptor, self._start, self._size = descriptor, start, size

    def __str__(self) -> str:
        return os.pread(self._descriptor(), self._size, self._start).decode()


Shelve = Callable[[list[str]], list[Shelved]]


@contextlib.contextmanager
def shelf() -> Iterator[Shelve]:
    with tempfile.TemporaryFile() as file:
        descriptor = file.fileno

        def shelve(texts: list[str]) -> list[Shelved]:
            with as_user_error(tempfile.gettempdir()):
                shelved = [Shelved(descriptor, file.tell(), file.write(text.encode())) for text in texts]
                file.flush()
            return shelved

        yield shelve
