"""The errors that a user can act on. Each message gives the cause and the remedy."""

import re

# Control characters other than the line feed, marks that reorder text, and undecodable bytes.
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    """Spell out the characters by which a label or a file name could steer a terminal."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


class BigsubspaceError(Exception):
    """Base of every error below. The command line prints it without a traceback."""

    exit_code = 1

    def __str__(self) -> str:
        return escape_controls(super().__str__())


class InputError(BigsubspaceError, ValueError):
    """An argument, file or value cannot be used as given."""

    exit_code = 2


class TooFewImagesError(InputError):
    """The images given cannot determine the model, though more images might."""


class OutputExistsError(InputError, FileExistsError):
    """Writing would replace something."""


class StoreError(BigsubspaceError, ValueError):
    """A dataset, model or result is damaged, incomplete or of a newer format."""

    exit_code = 3


class ResourceError(BigsubspaceError, MemoryError):
    """The job cannot fit in the memory allowed."""

    exit_code = 4


class ClusterError(BigsubspaceError, RuntimeError):
    """The cluster cannot be reached or cannot run the job."""

    exit_code = 5


class ConvergenceError(BigsubspaceError, ArithmeticError):
    """The Krylov iteration did not reach its tolerance."""

    exit_code = 6
