"""How a job will run, as users see it."""

from dataclasses import asdict, dataclass
from html import escape

from dask.utils import format_bytes


@dataclass(frozen=True)
class Plan:
    """How a job will run.

    Attributes
    ----------
    route : {"covariance", "gram", "krylov", "pixels"}
        The last is for a classifier fitted with no subspace.
    passes, bytes_read, tasks : int
        On the Krylov route these are for the usual number of steps. Bytes are as decoded.
    worker_memory, client_memory : int
        Bounds on the peak bytes of each process, without input that is already in memory. With
        no cluster the two are the same process.
    seconds : float
        A rough estimate, good to a factor of several.
    pca_components : int or None
        The size of the PCA subspace that LDA works in, if it does.
    folds_at_once : int
        How many folds share each pass.
    """

    route: str
    n_images: int
    n_pixels: int
    n_classes: int
    workers: int
    passes: int
    bytes_read: int
    tasks: int
    worker_memory: int
    worker_allowance: int
    client_memory: int
    client_allowance: int
    seconds: float
    pca_components: int | None
    folds_at_once: int
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, object]:
        """The attributes, as `--json` prints them."""
        return asdict(self)

    def _rows(self) -> list[tuple[str, str]]:
        def memory(need: int, allowance: int) -> str:
            return f"at most {format_bytes(need)} of {format_bytes(allowance)}"

        about = "about " if self.route == "krylov" else ""
        rows = [
            ("images", f"{self.n_images:,} of {self.n_pixels:,} pixels"),
            ("route", self.route),
            ("passes", f"{about}{self.passes:,}, reading {format_bytes(self.bytes_read)}"),
            ("tasks", f"{about}{self.tasks:,} on {self.workers:,} worker(s)"),
            ("worker memory", memory(self.worker_memory, self.worker_allowance)),
            ("client memory", memory(self.client_memory, self.client_allowance)),
        ]
        return rows + [("note", note) for note in self.notes]

    def __repr__(self) -> str:
        return "\n".join(f"{name:<16}{value}" for name, value in self._rows())

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align: left">{1}</{0}>'.format
        rows = (
            f"<tr>{cell('th', name)}{cell('td', escape(text))}</tr>" for name, text in self._rows()
        )
        return f"<table><caption>Plan</caption>{''.join(rows)}</table>"
