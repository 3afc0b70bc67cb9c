"""The choice of route, and the refusal of a job that cannot fit, before any pixel is read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import ceil

from dask.utils import format_bytes, format_time

from bigsubspace.engine.costs import Need
from bigsubspace.engine.jobs import Job
from bigsubspace.engine.plans import Plan
from bigsubspace.engine.remedies import smaller_jobs
from bigsubspace.engine.routes.covariance import CovarianceRoute
from bigsubspace.engine.routes.gram import GramRoute
from bigsubspace.engine.routes.krylov import KrylovRoute
from bigsubspace.engine.routes.protocol import Route
from bigsubspace.engine.runtime.checkpoints import active_checkpoint
from bigsubspace.engine.runtime.resources import Resources, present_resources
from bigsubspace.engine.training import Trainer
from bigsubspace.errors import InputError, ResourceError

_KINDS: tuple[type[Route], ...] = CovarianceRoute, GramRoute, KrylovRoute
ROUTES = {route.name: route for route in _KINDS}
# The interpreter and its libraries, in a worker and in a client. The client's includes what the
# allocator keeps of earlier jobs, for each thread that they used.
WORKER_BASE = 220 * 2**20
CLIENT_BASE = 480 * 2**20
# Dask pauses a worker at this share of its limit.
USABLE_SHARE = 0.8
# Up to this order, a direct solution is quick whatever the shape of the data.
SMALL_ORDER = 256
# A route that is not exact must be this many times quicker to be chosen freely.
INEXACT_MARGIN = 1.5
MOST_FOLDS_AT_ONCE = 32
LONG_SECONDS = 3600

# What a whole job needs, if this trainer does its training.
Cost = Callable[[Trainer], Need]


@dataclass(frozen=True)
class _Option:
    """A way to do the job, with the need and the resources of the worker that it fills most."""

    trainer: Trainer
    need: Need
    resources: Resources

    @classmethod
    def of(cls, trainer: Trainer, cost: Cost, resources: Resources | None = None) -> "_Option":
        """Weighed for each kind of worker among `resources`, which by default are the job's."""
        job, planned, options = trainer.job, trainer.job.table.resources, []
        for kind in (resources or planned).kinds():
            seen = trainer
            if kind.threads != planned.threads:
                table = replace(job.table, resources=planned.seen_by(kind.threads))
                seen = replace(trainer, job=replace(job, table=table))
            options.append(cls(trainer, cost(seen), kind))
        return max(options, key=cls.load)

    def peaks(self) -> tuple[int, int]:
        """The bytes of a worker and of the client."""
        if self.resources.distributed:
            return int(WORKER_BASE + self.need.worker), int(CLIENT_BASE + self.need.client)
        return (int(CLIENT_BASE + self.need.together),) * 2

    def load(self) -> float:
        """The larger share of an allowance that is needed."""
        resources, (worker, client) = self.resources, self.peaks()
        most = max(worker / resources.worker_memory, client / resources.client_memory)
        return most / USABLE_SHARE


def make_plan(job: Job, cost: Cost = Trainer.need) -> tuple[Plan, Trainer]:
    """The best way that fits, and its trainer. If none does, say what would."""
    option = _best_option(job, cost)
    if active_checkpoint():  # The plan is the first run's, but it must fit this one.
        present = present_resources(local=job.table.images.in_memory)
        option = _Option.of(option.trainer, cost, present)
    if option.load() > 1:
        raise ResourceError(_refusal(option, cost))
    trainer, need = _with_room_to_search(option.trainer, cost), option.need
    resources, (worker, client) = option.resources, option.peaks()
    seconds = need.seconds / resources.slots
    inner = [
        size
        for each in job.subspaces
        if not each.method.is_principal
        and (size := each.method.principal_size(job.shape(each.view)))
    ]
    plan = Plan(
        route=_route_name(trainer),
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
        pca_components=int(max(inner)) if inner else None,
        folds_at_once=trainer.at_once,
        notes=tuple(_notes(trainer, seconds)),
    )
    return plan, trainer


def _route_name(trainer: Trainer) -> str:
    return trainer.route.name if trainer.route else "pixels"


def _best_option(job: Job, cost: Cost) -> _Option:
    """The best that fits; or else the one that comes nearest."""
    is_small = min(len(job.table), max((x.width for x in job.views), default=0)) <= 8 * SMALL_ORDER
    fitting, tried = [], []
    for route in _routes_by_preference(job):
        for trainer in _trainers(job, route):
            tried.append(_Option.of(trainer, cost))
            if tried[-1].load() <= 1:
                fitting.append(tried[-1])
                break
        if fitting and is_small:
            break
    return min(fitting, key=_weighted_seconds) if fitting else min(tried, key=_Option.load)


def _routes_by_preference(job: Job) -> list[type[Route] | None]:
    if not job.subspaces:
        return [None]
    n, p = len(job.table), max(view.width for view in job.views)
    exact = ["covariance", "gram"] if p <= max(n, SMALL_ORDER) else ["gram", "covariance"]
    names = [*exact, "krylov"] if min(n, p) > SMALL_ORDER else exact
    obstacles = {
        ROUTES[name]: [
            why for x in Trainer(job, ROUTES[name]).routes.values() if (why := x.obstacle())
        ]
        for name in (names if job.solver == "auto" else [job.solver])
    }
    if all(obstacles.values()):
        raise InputError(next(iter(obstacles.values()))[0])
    return [route for route, found in obstacles.items() if not found]


def _weighted_seconds(option: _Option) -> float:
    route, job = option.trainer.route, option.trainer.job
    if route is None or route.is_exact:
        return option.need.seconds
    sizes = [each.method.principal_size(job.shape(each.view)) for each in job.subspaces]
    # How many components a share of the variance takes is not known, and so neither is the time.
    is_known = all(isinstance(size, int) for size in sizes)
    return INEXACT_MARGIN * option.need.seconds if is_known else float("inf")


def _trainers(job: Job, route: type[Route] | None) -> Iterator[Trainer]:
    """The ways to take one route, from the quickest to the most sparing."""
    folds = max(job.folds, default=1)
    fewest_batches = ceil(folds / MOST_FOLDS_AT_ONCE)
    sizes = {ceil(folds / (fewest_batches * split)) for split in range(1, MOST_FOLDS_AT_ONCE + 1)}
    # A step's output is worth keeping if any later pass would have to make it again.
    is_reread = job.pairings or route is not CovarianceRoute
    can_keep = is_reread and any(view.is_costly for view in job.views)
    for keeps_steps in (True, False) if can_keep else (False,):
        for at_once in sorted(sizes, reverse=True):
            if at_once > 1 and job.table.resources.distributed:
                yield Trainer(job, route, at_once, keeps_steps, solves_on_workers=True)
            yield Trainer(job, route, at_once, keeps_steps)


def _with_room_to_search(trainer: Trainer, cost: Cost) -> Trainer:
    """With as many components as there is room for, if a share of the variance is sought."""
    job = trainer.job
    if not any(isinstance(each.method.n_components, float) for each in job.subspaces):
        return trainer
    k = min(len(job.table), max(view.width for view in job.views))
    while True:
        roomy = replace(trainer, most_components=k)
        if k <= 1 or _Option.of(roomy, cost).load() <= 1:
            return roomy
        k = int(k * 0.9)


def _refusal(option: _Option, cost: Cost) -> str:
    job, resources, (worker, client) = option.trainer.job, option.resources, option.peaks()
    job = replace(job, table=replace(job.table, resources=resources))
    if resources.distributed and worker > USABLE_SHARE * resources.worker_memory:
        who, wanted, limit = "each worker", worker, resources.worker_memory
    else:
        who, wanted, limit = "this process", client, resources.client_memory
    remedies = [_more_memory(job, cost)]
    for attempts in smaller_jobs(job):
        for text, smaller in attempts:
            try:
                found = _best_option(smaller, cost)
            except InputError:
                continue
            if found.load() <= 1:
                remedies.append(text.format(route=_route_name(found.trainer)))
                break
    return (
        f"{len(job.table):,} images of {job.table.images.width:,} pixels need "
        f"{format_bytes(wanted)} in {who} on the {_route_name(option.trainer)} route, and the "
        f"allowance is {format_bytes(int(USABLE_SHARE * limit))} ({USABLE_SHARE:.0%} of "
        f"{format_bytes(limit)}). To make it fit: {'; or '.join(remedies)}."
    )


def _more_memory(job: Job, cost: Cost) -> str:
    """How much would do. More memory also makes larger tasks, so each amount is planned anew."""
    given = enough = job.table.resources
    while True:
        option = _best_option(replace(job, table=job.table.on(enough)), cost)
        if option.load() <= 1:
            break
        worker, client = (2**27 * ceil(x / USABLE_SHARE / 2**27) for x in option.peaks())
        enough = enough.with_at_least(worker, client)
    amounts = {"this process": (given.client_memory, enough.client_memory)}
    if given.distributed:
        amounts["each worker"] = given.worker_memory, enough.worker_memory
    more = [f"{who} {format_bytes(new)}" for who, (old, new) in amounts.items() if new > old]
    return f"give {' and '.join(more)} of memory" if more else "start with a new checkpoint"


def _notes(trainer: Trainer, seconds: float) -> Iterator[str]:
    job = trainer.job
    yield from dict.fromkeys(
        filter(None, (x.method.note(job.shape(x.view)) for x in job.subspaces))
    )
    if trainer.keeps_steps:
        yield "The output of the steps is kept in memory, and later passes read that."
    if not job.leave_one_out and trainer.at_once < max(job.folds, default=0):
        yield f"The {max(job.folds):,} folds are taken {trainer.at_once} at a time."
    if job.leave_one_out and seconds > LONG_SECONDS:
        can_keep = job.refit and not all(each.method.uses_labels for each in job.subspaces)
        cheaper = " or, for PCA alone, refit=False (--no-refit)" if can_keep else ""
        yield (
            f"Refitting for each of {len(job.table):,} images will take roughly "
            f"{format_time(seconds)}. Far cheaper is cv=10 (--cv 10){cheaper}."
        )
