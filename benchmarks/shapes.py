"""The default `compare` of collections shaped like LFW and like ImageNet's embeddings, from Zarr
to its end, with 8 GB for each process."""

import resource
from functools import partial

import numpy as np

from benchmarks import inputs
from benchmarks.harness import cluster, job, note, peak_bytes

GB = 10**9
LIMIT = 8 * GB
FACES, PEOPLE, SEEN_ONCE, SIDE = 13_233, 5_749, 4_069, 250
EMBEDDINGS, CLASSES, WIDTH = 1_280_000, 1_000, 768
# The classes can be told apart, so nearly every image whose class is in training should be right.
ERROR = "share wrong at the best point, of images that can be right"


def face_labels():
    """As in LFW, most people have one image, many have two, and a few have hundreds."""
    rng, repeated = np.random.default_rng(0), np.arange(PEOPLE - SEEN_ONCE)
    weights = (repeated + 2.0) ** -0.9
    more = rng.choice(repeated, FACES - PEOPLE - len(repeated), p=weights / weights.sum())
    return rng.permutation(np.concatenate([np.arange(PEOPLE), repeated, more]))


def faces(labels, rng):
    """Each person is a pair of garments laid over each other. Each image has its own light and
    grain, and a faint third garment."""
    garments = inputs.fashion()[0].reshape(-1, 28, 28)
    own = garments[2 * labels] * np.float32(0.4) + garments[2 * labels + 1].mT * np.float32(0.4)
    own *= rng.uniform(0.85, 1, (len(labels), 1, 1)).astype("f4")
    own += np.float32(0.1) * garments[rng.integers(len(garments), size=len(labels))]
    return inputs.enlarged(own, (SIDE, SIDE), rng).clip(0, 255).astype("u1")


def embedding_labels():
    return np.random.default_rng(0).permutation(EMBEDDINGS) % CLASSES


def embeddings(labels, rng):
    """Features of unequal spread, about a centre for each class."""
    centres = np.random.default_rng(1).standard_normal((CLASSES, WIDTH), np.float32)
    rows = rng.standard_normal((len(labels), WIDTH), np.float32) + 0.5 * centres[labels]
    return rows * np.arange(4, WIDTH + 4, dtype="f4") ** -0.5


def drawn(draw, labels, block_id=None):
    return draw(labels, np.random.default_rng([2, block_id[0]]))


def write(path, labels, draw):
    import dask.array as da

    from bigsubspace import write_dataset

    one = draw(labels[:1], np.random.default_rng(0))
    lazy = da.from_array(labels, 2**23 // one.size)
    layout = {"chunks": (lazy.chunks[0], *one.shape[1:]), "new_axis": range(1, one.ndim)}
    write_dataset(path, lazy.map_blocks(partial(drawn, draw), meta=one[:0], **layout), label=labels)


def compare_within_limit(path, most_result_mb):
    # Dask takes this for the memory of the machine, as it is imported. Linux does not enforce it.
    resource.setrlimit(resource.RLIMIT_RSS, (LIMIT, LIMIT))
    from bigsubspace import compare, open_dataset

    dataset, results = open_dataset(path), []

    def work():
        results.append(compare(dataset.images, dataset.label))
        return results[0].correct.max().item()

    with cluster(memory_limit=LIMIT) as client:
        yield work
        plan, workers = results[0].plan, client.run(peak_bytes).values()
    for process, peaks in {"client": [peak_bytes()], "worker": workers}.items():
        planned = plan[f"{process}_memory"] / GB
        note(f"{process} planned", planned, "GB", most=LIMIT / GB)
        for peak in peaks:
            note(f"{process} peak", peak / GB, "GB", most=planned)
    note("result", results[0].nbytes / 1e6, "MB", most=most_result_mb)


def shape_job(name, title, dtype, make_labels, draw, most_result_mb=None):
    path = inputs.DATA / f"{name}.zarr"

    @job(name, f"Default `compare` of {title}", ERROR, tolerance=0.05, dtype=dtype)
    def this():
        labels = make_labels()
        if not path.exists():
            write(path, labels, draw)
        counts = np.bincount(labels)
        return lambda correct: abs(1 - correct / counts[counts > 1].sum())

    this.contender("bigsubspace, 2 workers", path, most_result_mb, once=True)(compare_within_limit)


shape_job("shapes-lfw", "13,233 of 250 x 250 in 5,749 classes", "uint8", face_labels, faces)
shape_job(
    "shapes-embeddings",
    "1,280,000 x 768 in 1,000 classes",
    "float32",
    embedding_labels,
    embeddings,
    20,
)
