"""How a command ends: one message and an exit code for a fault, and promptly on a signal."""

import json
import signal
import threading
from typing import Any

import click

from bigsubspace.errors import BigsubspaceError, ResourceError, StoreError


class Stopped(KeyboardInterrupt):
    """SIGTERM, raised so that it unwinds as Ctrl-C does."""


def _stop(number: int, frame: object) -> None:
    raise Stopped


class Commands(click.Group):
    """Lists commands in the order of a job, and turns our errors into exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        if threading.current_thread() is threading.main_thread():
            earlier = signal.signal(signal.SIGTERM, _stop)
            ctx.call_on_close(lambda: signal.signal(signal.SIGTERM, earlier))
        try:
            return super().invoke(ctx)
        except BigsubspaceError as error:
            message, code = str(error), error.exit_code
        except MemoryError as error:
            message, code = f"Out of memory. {error}", ResourceError.exit_code
        except BrokenPipeError:
            raise
        except OSError as error:
            message = f"{error}. Check the path, the permissions and the free space."
            code = StoreError.exit_code
        except KeyboardInterrupt as stop:
            message = "Stopped. With --checkpoint, the same command resumes."
            code = 128 + (signal.SIGTERM if isinstance(stop, Stopped) else signal.SIGINT)
        click.echo(f"Error: {message}", err=True)
        if ctx.meta.get("json"):
            click.echo(json.dumps({"error": message, "exit_code": code}))
        raise click.exceptions.Exit(code)
