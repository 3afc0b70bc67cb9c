"""Runs jobs, judges their answers and ratios, and writes their tables of Markdown."""

from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.harness import JOBS, Measurement, duration, measure

SUMMARY_HEAD = (
    "| job | dtype | time | peak | fastest peer | its time | ratio | target | our error |\n"
    "|---|---|--:|--:|---|--:|--:|--:|--:|"
)


@dataclass
class Outcome:
    """How one contender did. Only a peer has a `target`."""

    label: str
    is_ours: bool
    found: Measurement
    error: float
    target: float | None


@dataclass
class Run:
    """Some jobs under the same settings. Each one's row is added to `summary_file` as it ends."""

    quick: bool
    avx2: bool
    only: str
    summary_file: Path
    summary: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @property
    def has_vnni(self):
        return not self.avx2 and "vnni" in Path("/proc/cpuinfo").read_text()

    def begin(self):
        processor = "With VNNI" if self.has_vnni else "Without VNNI"
        self._summarize(f"\n### {processor}{', quick' if self.quick else ''}\n\n{SUMMARY_HEAD}")

    def do(self, job_name):
        """Run a job's contenders, and print its table."""
        job, outcomes = JOBS[job_name], []
        error_of = job.prepare()
        print(f"\n### {job.title}\n")
        print(f"| | time | ratio | target | first run | runs | set-up | peak RSS | {job.error} |")
        print("|---|--:|--:|--:|--:|--:|--:|--:|--:|", flush=True)
        for each in job.contenders.values():
            if self.only not in each.name or (self.quick and each.slow):
                continue
            if (found := measure(job_name, each.name, self.quick, self.avx2)) is None:
                self.failures.append(f"{job_name}: {each.name} did not finish")
                continue
            target = each.target if self.has_vnni else each.avx2_target or each.target
            label, error = each.label(self.quick), float(error_of(found.answer))
            outcomes.append(outcome := Outcome(label, each.is_ours, found, error, target))
            allowed = job.tolerance if each.is_ours and each.tolerance is None else each.tolerance
            self.failures += [f"{job_name}: {x}" for x in _faults(outcome, outcomes[0], allowed)]
            print(_full_row(outcome, outcomes[0]), flush=True)
        if outcomes and outcomes[0].is_ours:
            self._summarize(_summary_row(job_name, outcomes))

    def _summarize(self, text):
        self.summary.append(text)
        self.summary_file.parent.mkdir(parents=True, exist_ok=True)
        with self.summary_file.open("a") as file:
            print(text, file=file)


def _faults(this, first, tolerance):
    if tolerance is not None and not this.error <= tolerance:
        yield f"WRONG ANSWER from {this.label}: an error of {this.error:.3g}, over {tolerance:g}"
    ratio = this.found.seconds / first.found.seconds
    if first.is_ours and this.target and ratio < this.target:
        yield f"{ratio:.3g}x {this.label}, for a target of {this.target:g}x"
    yield from this.found.excesses


def _full_row(this, first):
    found = this.found
    setup = f"{found.setup_seconds:.1f} s"
    setup += f" + {found.cluster_seconds:.1f} s cluster" if found.cluster_seconds else ""
    return _row(
        "; ".join([this.label, *found.notes]),
        *_against(this, first),
        duration(found.times[0]),
        f"{len(found.times):,}",
        setup,
        f"{found.peak_bytes / 1e9:.2f} GB",
        f"{this.error:.2g}",
    )


def _summary_row(job_name, outcomes):
    job = JOBS[job_name]
    ours, peers = outcomes[0], [each for each in outcomes if not each.is_ours]
    fastest = min(peers, key=lambda each: each.found.seconds, default=None)
    return _row(
        "; ".join([f"`{job_name}`: {job.title}", *ours.found.notes]),
        job.dtype,
        duration(ours.found.seconds),
        f"{ours.found.peak_bytes / 1e9:.2f} GB",
        *([fastest.label, *_against(fastest, ours)] if fastest else [""] * 4),
        f"{ours.error:.1g}",
    )


def _against(this, first):
    """The cells for a time, its ratio and its target."""
    ratio = this.found.seconds / first.found.seconds
    shown = f"{ratio:,.0f}" if ratio >= 100 else f"{ratio:.3g}"
    return duration(this.found.seconds), shown, f"{this.target:,g}" if this.target else ""


def _row(*cells):
    return f"| {' | '.join(cells)} |"
