"""The errors that a user can act on. Each message gives the cause and the remedy."""


class BigsubspaceError(Exception):
    """Base of every error below. The command line prints it without a traceback."""

    exit_code = 1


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
