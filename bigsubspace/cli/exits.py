"""How a command ends: one message and an exit code for a fault, and promptly on a signal."""

import json
import os
import signal
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from bigsubspace.errors import BigsubspaceError, ResourceError, StoreError, escape_controls

# How long a stopped command may tidy up. Every output is safe against an exit at any moment.
GRACE_SECONDS = 3.0
STOPPED = "Stopped. With --checkpoint, the same command resumes."
OPTIONS = {"n_components": "--dimensions", "pca_components": "--pca-components"}


class Terminated(KeyboardInterrupt):
    """SIGTERM, raised so that it unwinds as Ctrl-C does."""


def _terminate(number: int, frame: object) -> None:
    raise Terminated


@contextmanager
def _prompt_stop(tell: Callable[[str, int], None]) -> Iterator[None]:
    """Unwind on SIGTERM, and after either signal end the process even if it is still busy.

    Python runs a handler only between calls into LAPACK, and at exit it waits for every running
    task. The wake-up socket hears of a signal at once.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    heard, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    threading.Thread(target=_end_after_grace, args=(heard, tell), daemon=True).start()
    handler = signal.signal(signal.SIGTERM, _terminate)
    descriptor = signal.set_wakeup_fd(wakeup.fileno())
    try:
        yield
    finally:
        signal.set_wakeup_fd(descriptor)
        signal.signal(signal.SIGTERM, handler)
        wakeup.close()


def _end_after_grace(heard: socket.socket, tell: Callable[[str, int], None]) -> None:
    with heard:
        while number := heard.recv(1):
            if number[0] in (signal.SIGINT, signal.SIGTERM):
                time.sleep(GRACE_SECONDS)
                try:
                    tell(STOPPED, 128 + number[0])
                finally:
                    os._exit(128 + number[0])


def _naming_options(message: str) -> str:
    """A message about a parameter of the library, for those who know it as an option."""
    for parameter, option in OPTIONS.items():
        if message.startswith(f"{parameter} is "):
            return option + message.removeprefix(parameter)
    return message


def _refuse_repeats(command: click.Command, parent: click.Context, words: list[str]) -> None:
    """Refuse an option that takes one value and is given several: click would keep the last."""
    context = click.Context(command, parent, command.name, resilient_parsing=True)
    _, _, given = command.make_parser(context).parse_args(list(words))
    for option, times in Counter(given).items():
        if times > 1 and isinstance(option, click.Option) and not option.multiple | option.is_flag:
            raise click.UsageError(
                f"{option.opts[0]} is given {times} times, but takes one value. Give it once.",
                context,
            )


def _message_and_code(error: BaseException) -> tuple[str, int]:
    match error:
        case BigsubspaceError():
            return _naming_options(str(error)), error.exit_code
        case MemoryError():
            return f"Out of memory. {error}", ResourceError.exit_code
        case KeyboardInterrupt():
            number = signal.SIGTERM if isinstance(error, Terminated) else signal.SIGINT
            return STOPPED, 128 + number
    return f"{error}. Check the path, the permissions and the free space.", StoreError.exit_code


class Commands(click.Group):
    """Lists commands in the order of a job, and turns our errors into exit codes."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _refuse_repeats(command, ctx, words)
        return name, command, words

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        once = threading.Lock()

        def tell(message: str, code: int) -> None:
            if once.acquire(blocking=False):
                click.echo(f"Error: {escape_controls(message)}", err=True)
                if ctx.meta.get("json"):
                    click.echo(json.dumps({"error": message, "exit_code": code}))

        try:
            with _prompt_stop(tell):
                return super().invoke(ctx)
        except click.UsageError as error:
            raise click.UsageError(escape_controls(error.format_message()), error.ctx) from None
        except BrokenPipeError:
            raise
        except (BigsubspaceError, MemoryError, OSError, KeyboardInterrupt) as error:
            from bigsubspace.storage.places.failures import redact

            message, code = _message_and_code(error)
            tell(redact("\n".join([message, *getattr(error, "__notes__", [])])), code)
            raise click.exceptions.Exit(code) from None
