"""Calls of the library that take options: their messages, their warnings, and Ctrl-C."""

import ctypes
import functools
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ._callbacks import as_host_callback
from ._errors import Error, SimulationError, warn
from ._library import Handle, MessageCallback, c, check, decode, encode
from ._options import SimulationOptions, check_names, settings

_POLL_SECONDS = 0.1
_CANCEL_SECONDS = 1.0
_QUICK_SECONDS = 0.01

LibraryCall = Callable[[Handle], int | None]


@functools.cache
def _note_once(text: bytes) -> None:
    logging.getLogger("tonga").warning(decode(text))


def show(kind: bytes, text: bytes) -> None:
    """A message of the library's, other than a warning."""
    if kind == b"note":
        _note_once(text)
    elif kind in (b"print", b"debug"):
        print(decode(text), file=sys.stdout if kind == b"print" else sys.stderr)


def _interruptibly(work: Callable[[], None], cancel: Callable[[], None]) -> None:
    """Python handles signals only on the main thread, and not while it is in C, so that waits."""
    raised: list[BaseException] = []
    finished = threading.Event()

    def guarded() -> None:
        try:
            work()
        except BaseException as error:
            raised.append(error)
        finished.set()

    worker = threading.Thread(target=guarded, name="tonga", daemon=True)
    try:
        worker.start()
        while not finished.wait(_POLL_SECONDS):  # a signal to another thread does not wake this one
            pass
    except BaseException:
        cancel()
        if not finished.wait(_CANCEL_SECONDS):  # a kernel's own Python never looks at the flag
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(worker.ident or 0), ctypes.py_object(SystemExit)
            )
        raise
    if raised:
        raise raised.pop()


def _watch_signals(raised: list[BaseException]) -> Iterator[bool]:
    """Answers progress callbacks. Unlike a function, it resumes inside its `try`, so it catches
    whatever a signal's handler raises."""
    try:
        while True:
            yield True
    except GeneratorExit:
        raise
    except BaseException as error:
        raised.append(error)
    while True:
        yield False


class Session:
    """TongaOptions with their callbacks, for one call at a time, until one fails."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.handle = Handle(c.tonga_options_destroy)
        check(c.tonga_options_create(self.handle.out))
        if "callbacks" in options:
            self._on_callback = as_host_callback(options["callbacks"])
            c.tonga_options_on_callback(self.handle, self._on_callback, None)
        for name, value in settings({**options, "callbacks": None}):
            check(c.tonga_options_set(self.handle, encode(name), encode(value)))
        warnings: list[str] = []

        def on_message(_: object, kind: bytes, text: bytes) -> None:
            if kind == b"warning":
                warnings.append(decode(text))
            else:
                show(kind, text)

        self._warnings, self._was_quick = warnings, False
        self._raised: list[BaseException] = []
        watcher = _watch_signals(self._raised)
        next(watcher)
        self._on_progress = ctypes.CFUNCTYPE(ctypes.c_bool)(watcher.__next__)
        self._on_message = MessageCallback(on_message)
        c.tonga_options_on_message(self.handle, self._on_message, None)

    def call(self, function: LibraryCall, default: type[Error]) -> None:
        """A thread costs more than a quick call, so the one after that is watched from inside."""
        is_main = threading.current_thread() is threading.main_thread()
        is_watched = is_main and self._was_quick
        c.tonga_options_on_progress(self.handle, self._on_progress if is_watched else None, None)
        started = time.monotonic()
        try:
            if is_watched or not is_main:
                check(function(self.handle), default)
            else:
                _interruptibly(
                    lambda: check(function(self.handle), default),
                    lambda: c.tonga_options_cancel(self.handle),
                )
        finally:
            while self._warnings:
                warn(self._warnings.pop(0))
            if self._raised:
                raise self._raised.pop() from None
        self._was_quick = time.monotonic() - started < _QUICK_SECONDS


class Simulations:
    """The runs of one program, which keep its options parsed."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._idle: list[Session] = []

    def call(self, function: LibraryCall, changes: Mapping[str, Any]) -> None:
        if changes:
            check_names(changes, SimulationOptions)
            return Session({**self._options, **changes}).call(function, SimulationError)
        try:
            session = self._idle.pop()
        except IndexError:
            session = Session(self._options)
        session.call(function, SimulationError)
        self._idle.append(session)
