"""The choice of route, and the refusal of a job that cannot fit, before any pixel is read."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from html import escape
from math import ceil
from typing import Any

from dask.utils import format_bytes, format_time

from bigsubspace.core.subspaces.lda import LDAProblem
from bigsubspace.engine import needs
from bigsubspace.engine.jobs import Job
from bigsubspace.engine.needs import Need
from bigsubspace.engine.runtime.checkpoints import active_checkpoint
from bigsubspace.engine.runtime.resources import Resources, present_resources
from bigsubspace.errors import InputError, ResourceError

ROUTES = ("covariance", "gram", "krylov")
# The interpreter and its libraries, in a worker and in a client. The client's includes what the
# allocator keeps of earlier jobs, for each thread that they used.
WORKER_BASE = 220 * 2**20
CLIENT_BASE = 480 * 2**20
# Dask pauses a worker at this share of its limit.
USABLE_SHARE = 0.8
# Up to this order, a direct solution is quick whatever the shape of the data.
SMALL_ORDER = 256
# The Krylov route is not exact, so it must be this many times quicker to be chosen freely.
KRYLOV_MARGIN = 3
MOST_FOLDS_AT_ONCE = 32
LONG_SECONDS = 3600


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
    most_components: int
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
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
        if self.pca_components:
            rows.append(("pca_components", f"{self.pca_components:,}"))
        return rows + [("note", note) for note in self.notes]

    def __repr__(self) -> str:
        return "\n".join(f"{name:<16}{value}" for name, value in self._rows())

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align: left">{1}</{0}>'.format
        rows = (
            f"<tr>{cell('th', name)}{cell('td', escape(text))}</tr>" for name, text in self._rows()
        )
        return f"<table><caption>Plan</caption>{''.join(rows)}</table>"


def make_plan(job: Job) -> Plan:
    """Take the best route that fits. If none does, say what the nearest would need."""
    resources = job.table.resources
    options = []
    for route in _routes_by_preference(job):
        for held in _batch_sizes(job, route):
            options.append((route, held, _need(job, route, held)))
            if _load(options[-1][2], resources) <= 1:
                break
        else:
            continue
        break
    route, held, need = min(options, key=lambda option: _load(option[2], resources))
    if active_checkpoint():  # The plan is the first run's, but it must fit this one.
        resources = present_resources(local=job.table.images.in_memory)
    if _load(need, resources) > 1:
        raise ResourceError(_refusal(job, route, need, resources))

    worker, client = _peaks(need, resources)
    seconds = need.seconds / resources.slots
    inner = [
        int(job.principal_size(problem))
        for problem, _ in job.problems
        if isinstance(problem, LDAProblem) and (route == "krylov" or problem.pca_components)
    ]
    return Plan(
        route=route,
        n_images=len(job.table),
        n_pixels=job.table.images.width,
        n_classes=job.n_classes,
        workers=resources.workers,
        passes=need.passes,
        bytes_read=need.passes * job.table.images.nbytes,
        tasks=need.tasks,
        worker_memory=worker,
        worker_allowance=int(USABLE_SHARE * resources.worker_memory),
        client_memory=client,
        client_allowance=int(USABLE_SHARE * resources.client_memory),
        seconds=seconds,
        pca_components=max(inner, default=None),
        folds_at_once=held,
        most_components=_most_components(job) if route == "krylov" else 0,
        notes=tuple(_notes(job, route, held, seconds)),
    )


def uses_coordinates(job: Job, route: str) -> bool:
    """Whether leave-one-out can do without the pixels, once it has every image's coordinates."""
    return job.leave_one_out and (route != "krylov" or not job.refits)


def _routes_by_preference(job: Job) -> list[str]:
    if not job.problems:
        return ["pixels"]
    if job.solver != "auto":
        return [job.solver]
    n, p = len(job.table), job.table.images.width
    exact = ["covariance", "gram"] if p <= max(n, SMALL_ORDER) else ["gram", "covariance"]
    # Only where every subspace lies among a known number of principal components does the
    # Krylov route solve the same problem as the others.
    sizes = [
        x.pca_components if isinstance(x, LDAProblem) else x.n_components for x, _ in job.problems
    ]
    if min(n, p) > 8 * SMALL_ORDER and all(isinstance(size, int) for size in sizes):
        held = _batch_sizes(job, exact[0])[0]
        if KRYLOV_MARGIN * _need(job, "krylov", 1).seconds < _need(job, exact[0], held).seconds:
            return ["krylov", *exact]
    return [*exact, "krylov"] if min(n, p) > SMALL_ORDER else exact


def _batch_sizes(job: Job, route: str) -> list[int]:
    """The numbers of folds that might share a pass, most first."""
    if not job.folds or uses_coordinates(job, route):
        return [1]
    folds = max(job.folds)
    fewest_batches = ceil(folds / MOST_FOLDS_AT_ONCE)
    sizes = {ceil(folds / (fewest_batches * split)) for split in range(1, MOST_FOLDS_AT_ONCE + 1)}
    return sorted(sizes, reverse=True)


def _need(job: Job, route: str, held: int) -> Need:
    n, p = len(job.table), job.table.images.width
    batches = sum(ceil(folds / held) for folds in job.folds) or 1
    if route == "pixels":
        return needs.classifiers(job, 1)
    if uses_coordinates(job, route):
        widest = max(job.width(problem) for problem, _ in job.problems)
        order = min(n, p) if job.refits else widest
        projecting = Need(passes=len(job.views) * (route != "gram"))
        finding = {"covariance": lambda job: needs.covariance(job, 1), "gram": needs.gram}
        found = finding.get(route, needs.krylov)(job)
        return found.then(projecting).then(needs.leave_one_out(job, order))
    if route == "covariance":
        return needs.covariance(job, held).then(needs.classifiers(job, held)).times(batches)
    if route == "krylov":
        solutions = sum(job.folds) if job.folds and job.refits else 1
        return needs.krylov(job).times(solutions).then(needs.classifiers(job, held).times(batches))
    if not job.folds:
        return needs.gram(job).then(needs.classifiers(job, 1))
    inner = needs.covariance(job, held, n).then(needs.classifiers(job, held, n)).on_client()
    return needs.gram(job).then(Need(client=inner.client + 24 * n * n)).then(inner.times(batches))


def _peaks(need: Need, resources: Resources) -> tuple[int, int]:
    if resources.distributed:
        return int(WORKER_BASE + need.worker), int(CLIENT_BASE + need.client)
    both = int(CLIENT_BASE + need.worker + need.client)
    return both, both


def _load(need: Need, resources: Resources) -> float:
    """The larger share of an allowance that is needed."""
    worker, client = _peaks(need, resources)
    return max(worker / resources.worker_memory, client / resources.client_memory) / USABLE_SHARE


def _most_components(job: Job) -> int:
    """How far a Krylov basis may grow in search of a fraction of the variance."""
    k = min(len(job.table), job.table.images.width)
    while k > 1 and _load(needs.krylov(job, k), job.table.resources) > 1:
        k = int(k * 0.9)
    return k


def _refusal(job: Job, route: str, need: Need, resources: Resources) -> str:
    worker, client = _peaks(need, resources)
    if resources.distributed and worker > USABLE_SHARE * resources.worker_memory:
        who, wanted, limit = "each worker", worker, resources.worker_memory
        remedies = ["give each worker more memory or fewer threads"]
    else:
        who, wanted, limit = "this process", client, resources.client_memory
        remedies = ["run it on a machine with more memory"]
    remedies.append("ask for fewer dimensions, or resize the images smaller")
    if job.solver != "auto":
        with suppress(InputError, ResourceError):
            better = make_plan(Job(**{**vars(job), "solver": "auto"}))
            remedies.insert(0, f"use solver='auto', which takes the {better.route} route and fits")
    if any(method.size(1, 1, 1) > method.size(0, 1, 1) for method in job.methods):
        remedies.append("use a centroid or Gaussian classifier, which gathers no features")
    if job.leave_one_out:
        remedies.append("use cv=10 in place of leave-one-out")
    return (
        f"{len(job.table):,} images of {job.table.images.width:,} pixels need "
        f"{format_bytes(wanted)} in {who} on the {route} route, and the allowance is "
        f"{format_bytes(int(USABLE_SHARE * limit))} ({USABLE_SHARE:.0%} of {format_bytes(limit)}). "
        f"To make it fit: {'; or '.join(remedies)}."
    )


def _notes(job: Job, route: str, held: int, seconds: float) -> list[str]:
    notes = []
    if job.folds and held < max(job.folds) and not uses_coordinates(job, route):
        notes.append(f"The {max(job.folds):,} folds are taken {held} at a time.")
    if job.leave_one_out and seconds > LONG_SECONDS:
        cheaper = " or, for PCA alone, refit=False (--no-refit)" if job.refits else ""
        notes.append(
            f"Refitting for each of {len(job.table):,} images will take roughly "
            f"{format_time(seconds)}. Far cheaper is cv=10 (--cv 10){cheaper}."
        )
    return notes
