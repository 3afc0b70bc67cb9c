"""What each route would need: upper bounds on memory, and rough counts of work.

Memory is counted in copies of the large objects. A task holds its accumulator, a merge holds two
partial results and their sum, and the tree leaves about log2 of a thread's partitions waiting.
"""

from dataclasses import dataclass
from math import ceil, log2

from bigsubspace.core.linalg.krylov import BASIS_BLOCKS, block_size
from bigsubspace.core.pixels import product_dtype
from bigsubspace.core.subspaces.lda import LDAProblem
from bigsubspace.engine.data.partitions import MOST_PARTITION_ROWS, block_rows
from bigsubspace.engine.data.tables import Table
from bigsubspace.engine.jobs import Job
from bigsubspace.engine.routes.gram import pixel_blocks, sweeps
from bigsubspace.engine.routes.krylov import FIRST_GUESS

# Multiply-adds a second on one ordinary core, by the bytes of the numbers multiplied.
RATES = {1: 100e9, 4: 40e9, 8: 20e9}
READ_RATE = 1e9
USUAL_KRYLOV_STEPS = 6
# The verdicts that a task holds before it tallies them: points times images.
VERDICTS_HELD = 2**21


@dataclass(frozen=True)
class Need:
    """Of one stage: bytes at the peak, passes over the pixels, tasks, and seconds on one core."""

    worker: float = 0
    client: float = 0
    passes: int = 0
    tasks: int = 0
    seconds: float = 0

    def then(self, later: "Need") -> "Need":
        """This stage followed by another."""
        return Need(
            max(self.worker, later.worker),
            max(self.client, later.client),
            self.passes + later.passes,
            self.tasks + later.tasks,
            self.seconds + later.seconds,
        )

    def times(self, count: int) -> "Need":
        """This stage, so many times in turn."""
        return Need(
            self.worker, self.client, self.passes * count, self.tasks * count, self.seconds * count
        )

    def on_client(self) -> "Need":
        """This stage on coordinates that the client holds."""
        return Need(client=self.worker + self.client, seconds=self.seconds)


def _streaming(table: Table, features: int = 0) -> float:
    """A task's chunks as stored and as decoded, its block in a few forms, and its labels."""
    images = table.images
    rows = int(max(table.bounds[1:] - table.bounds[:-1]))
    block = min(1.5 * block_rows(images.width), rows)
    held = 2 * rows if images.in_graph else 0 if images.in_memory else 3 * images.chunk_rows
    forms = 2 * images.row_bytes + 16 * images.width + 32 * features
    return held * images.row_bytes + block * forms + 150 * min(rows, MOST_PARTITION_ROWS)


def _pass(
    table: Table, partial: float, scratch: float, seconds: float, partitions: int | None = None
) -> Need:
    """A reduction whose partial results have so many bytes."""
    resources = table.resources
    partitions = partitions or len(table.bounds) - 1
    copies = 1 if partitions == 1 else 3 + ceil(log2(max(partitions / resources.slots, 1)))
    threads = min(resources.threads, partitions)
    sent = 2 * partial if resources.distributed else 0
    reading = table.images.nbytes / READ_RATE
    worker = threads * (scratch + copies * partial) + sent / 2
    return Need(worker, sent, 1, 2 * partitions, seconds + reading)


def _solving(job: Job, order: int, held: int) -> Need:
    """The eigenproblems of that order, for `held` folds, beside the statistics they come from."""
    c = job.scatter_classes
    sums = 8 * order * (order + c)
    kept = held + 2 + ceil(log2(held)) if job.folds else 1
    k = max(job.width(problem) for problem, _ in job.problems)
    is_textbook = any(isinstance(p, LDAProblem) and p.shrinkage == 0 for p, _ in job.problems)
    matrices = 9 if is_textbook else 7 if 5 * k > order else 4
    seconds = held * len(job.problems) * order**3 * (4 if matrices > 4 else 1) / RATES[8]
    return Need(client=kept * sums + 8 * order * (matrices * order + 6 * c), seconds=seconds)


def covariance(job: Job, held: int, order: int | None = None) -> Need:
    """The scatter pass and the solutions for `held` folds; of coordinates, if given an `order`."""
    images, n = job.table.images, len(job.table)
    p = order or images.width
    is_exact = images.dtype == "uint8" and job.views == [False]
    size = 8 if order else 1 if is_exact else product_dtype(images.dtype, p).itemsize
    partial = 8 * p * (p + job.scatter_classes) * (held + 1 if job.folds else 1)
    scratch = _streaming(job.table) + 8 * p * (p + 3 * job.scatter_classes) + 6000 * p
    scatter = _pass(job.table.for_partials(partial), partial, scratch, n * p * p / 2 / RATES[size])
    return scatter.then(_solving(job, p, held)).times(len(job.views))


def gram(job: Job) -> Need:
    """Both passes of the Gram route, and the one factorization between them."""
    table, images, n = job.table, job.table.images, len(job.table)
    bands, blocks = sweeps(table), pixel_blocks(table)
    band = 0 if images.in_memory else images.nbytes / bands
    rate = RATES[1 if images.dtype == "uint8" else 8]
    scratch = 2 * band / blocks + 36 * min(block_rows(n), images.width) * n + 8 * n * n + 6000 * n
    first = _pass(table, 8 * n * n, scratch, n * n * images.width / 2 / rate / bands, blocks)
    shuffled = 2 * band / table.resources.workers
    reading = 0 if images.in_memory else table.resources.threads * _streaming(table)
    k = sum(job.width(problem) for problem, _ in job.problems) + job.scatter_classes
    basis = 8 * k * images.width
    worker = first.worker + shuffled + reading + 16 * k * n + basis
    client = (4 + (bands > 1)) * 8 * n * n + 3 * basis + _solving(job, n, 1).client
    splits = 0 if images.in_memory else ceil(len(table) / images.chunk_rows) * (blocks + 1)
    sweep = Need(worker, client, 2, 3 * blocks + 2 * splits, first.seconds)
    solving = Need(seconds=_solving(job, n, 1).seconds + basis / 8 * n / RATES[8])
    return sweep.times(bands).then(solving).times(len(job.views))


def krylov(job: Job, k: int | None = None) -> Need:
    """One solution on the Krylov route, of k components or as many as the job asks for."""
    images, n = job.table.images, len(job.table)
    if k is None:
        sizes = [job.principal_size(problem) for problem, _ in job.problems]
        k = max(size if isinstance(size, int) else FIRST_GUESS for size in sizes)
    b = block_size(k, images.width)
    block = 8 * b * images.width
    rate = RATES[product_dtype(images.dtype, images.width).itemsize]
    seconds = 2 * n * images.width * b / rate
    step = _pass(
        job.table.for_partials(block), block, _streaming(job.table, b) + 2 * block, seconds
    )
    basis = Need(client=(2 * BASIS_BLOCKS + 10) * block + 32 * (BASIS_BLOCKS * b) ** 2)
    need = step.times(USUAL_KRYLOV_STEPS).then(basis)
    if job.has_lda:
        means = 0 if job.folds else 8 * job.n_classes * images.width
        scratch = 2 * _streaming(job.table, k) + block + 2 * means
        need = need.then(_pass(job.table, means + 8 * k * k, scratch, seconds))
    return need.times(len(job.views))


def classifiers(job: Job, held: int, width: int | None = None) -> Need:
    """Fitting the classifiers for `held` folds and, in a comparison, scoring them."""
    if not job.methods:
        return Need()
    table, n, c = job.table, len(job.table), job.n_classes
    p = width or table.images.width
    widths = [job.width(problem) for problem, _ in job.problems] or [p]
    features = held * sum(widths) if job.problems else 0
    fitted = [
        (method, limit.dimensions if (limit := method.usable(job.counts, k)) else k)
        for method in job.methods
        for k in widths
    ]
    total = held * sum(method.size(n, c, k) for method, k in fitted)
    fixed = held * sum(method.size(0, c, k) for method, k in fitted)
    scratch = _streaming(table, features) + 8 * p * features + 2 * fixed / held
    fitting = _pass(table, fixed, scratch, n * p * features / RATES[8])
    # Gathered rows are not copied by a merge, but one worker ends up with them all.
    need = Need(fitting.worker + 2 * (total - fixed), 4 * total + 24 * p * features)
    need = fitting.then(need)
    if job.folds:
        points = len(job.methods) * sum(widths)
        tally = 8 * points**2 + 16 * points * min(n, c * c)
        scratch += 64 * min(VERDICTS_HELD, points * n) + 2 * total + 1024 * c * max(widths)
        need = need.then(_pass(table, tally, scratch, n * (c * points * 1e-9 + p * 3e-9)))
    return need


def leave_one_out(job: Job, order: int) -> Need:
    """Every image held out in turn, in coordinates of that order which each worker holds whole."""
    n, c, resources = len(job.table), job.n_classes, job.table.resources
    work = 0.0
    for problem, _ in job.problems:
        k = job.width(problem)
        if isinstance(problem, LDAProblem):
            work += order**3 * (4 if problem.shrinkage == 0 else 0.5) + 4 * c * order**2
        if job.refit or isinstance(problem, LDAProblem):
            work += n * k * (order + k * len(job.methods))
        gathers = sum(method.size(n, c, k) > method.size(0, c, k) for method in job.methods)
        work += len(job.methods) * (c * k**3 / 3 + 1e7) + gathers * 20 * n * k * k
    coordinates = 8 * n * order * len(job.views)
    k = max(job.width(problem) for problem, _ in job.problems)
    points = len(job.problems) * len(job.methods) * k
    rules = sum(method.size(n, c, k) for method in job.methods)
    task = (
        32 * n * k + 80 * order**2 * job.has_lda + 6 * rules + 64 * min(VERDICTS_HELD, points * n)
    )
    worker = 2 * coordinates + resources.threads * (task + 24 * points**2)
    client = 4 * coordinates + 32 * points * (n + points)
    return Need(worker, client, 0, 4 * resources.slots, n * work / RATES[8])
