"""The tables of the report, as rows of text."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bigsubspace.estimators.inputs import shape_text
from bigsubspace.evaluation.queries import Point, mcnemar
from bigsubspace.reporting.evidence import Evidence
from bigsubspace.reporting.summary import Summary, p_text, rate_text, rates_at
from bigsubspace.storage.failures import redact


@dataclass(frozen=True)
class Listing:
    """A table. Its first `words` columns are text, and the others numbers."""

    title: str
    caption: str
    header: list[str]
    rows: list[list[Any]]
    words: int = 1


def study_table(result: xr.Dataset, answer: Summary) -> Listing:
    """Classifiers against subspaces at one k, and whether two subspaces differ there."""
    header, caption = ["Classifier", *answer.table.columns], ""
    rows = [list(row) for row in answer.table.itertuples()]
    if result.sizes["subspace"] == 2:
        header.append("p")
        caption = "p is from McNemar's exact test between the two subspaces."
        for row, p in zip(
            rows, result.p_value.loc[..., answer.dimension].values[0, 1], strict=True
        ):
            row.append(p_text(p))
    return Listing(answer.caption, caption, header, rows)


def best_table(result: xr.Dataset, ranked: list[Point]) -> Listing:
    """Each pairing at its own best k."""
    rows = [
        [*point, rate_text(*rates_at(result, point)), p_text(mcnemar(result, ranked[0], point))]
        for point in ranked
    ]
    rows[0][-1] = ""
    caption = (
        "p is from McNemar's exact test against the first row. It allows neither for the choice "
        "of k nor for the number of comparisons."
    )
    header = ["Subspace", "Classifier", "k", "Rate (%)", "p"]
    return Listing("Each pairing at its best k", caption, header, rows, 2)


def undefined_tables(result: xr.Dataset) -> Iterator[Listing]:
    """Why points are missing from the curves, if any are."""
    reasons = result.reason.to_series().rename("reason").reset_index().query("reason != ''")
    spans = reasons.groupby(["subspace", "classifier", "reason"], sort=False).dimension
    rows = [
        [subspace, classifier, f"{low} to {high}" if high > low else low, reason]
        for (subspace, classifier, reason), low, high in spans.agg(["min", "max"]).itertuples()
    ]
    if rows:
        yield Listing("Undefined points", "", ["Subspace", "Classifier", "k", "Reason"], rows, 4)


def mistake_tables(evidence: Evidence) -> Iterator[Listing]:
    """The worst mistakes, with nothing cut short."""
    if len(evidence.mistakes):
        rows = evidence.mistakes[["path", "true", "predicted"]].to_numpy().tolist()
        yield Listing("The most confident mistakes", "", ["Image", "True", "Predicted"], rows, 3)


def normality_tables(evidence: Evidence) -> Iterator[Listing]:
    """Royston's and Mardia's tests in each subspace."""
    header = ["Class", "Images", "Royston's H", "p", "Skewness", "p", "Kurtosis", "p"]
    caption = (
        "Skewness and kurtosis are Mardia's statistics. A small p is evidence against normality. "
        "Of more than 2,000 images a random 2,000 are tested, and a class with too few is left out."
    )
    for name, sample in evidence.scores.items():
        rows = []
        for label, x in evidence.normality(name).iterrows():
            rows.append([label, f"{x.tested:,}"])
            for test in ("royston", "skewness", "kurtosis"):
                rows[-1] += [f"{x[test]:,.1f}", p_text(x[f"{test}_p"])]
        if rows:
            title = f"Normality of the first {sample.values.shape[1]} score(s) in {name}"
            yield Listing(title, caption, header, rows)


def run_facts(result: xr.Dataset) -> dict[str, str]:
    """How the comparison was made."""
    attrs, plan, sizes = result.attrs, result.attrs["plan"], result.class_size.values
    dimensions = result.dimension.values
    refitted = "refitted in each fold" if attrs["refit"] else "fitted once, to test images too"
    facts = {
        "Images": f"{sizes.sum():,} of {shape_text(result.mean_image.shape[1:])} pixels",
        "Stores": "\n".join(filter(None, attrs["stores"])),
        "Classes": f"{len(sizes):,}, of {_range(sizes, ',')} images each",
        "Validation": f"{attrs['cv']}, seed {attrs['seed']}; {int(result.tested):,} images tested",
        "PCA": refitted if "pca" in result.kind.values else "",
        "Subspaces": "\n".join(f"{name}: {text}" for name, text in attrs["subspaces"].items()),
        "Classifiers": "\n".join(
            f"{name}: {' '.join(text.split())}" for name, text in attrs["classifiers"].items()
        ),
        "Dimensions": f"{len(dimensions):,} value(s) of k: {_range(dimensions, ',')}",
        "Shrinkage": "\n".join(
            f"{name}: r = {_range(r[np.isfinite(r)], '.4g')}"
            for name, r in zip(result.subspace.values, result.shrinkage.values, strict=True)
            if np.isfinite(r).any()
        ),
        "LDA works in": f"{inner:,} principal components"
        if (inner := plan["pca_components"])
        else "",
        "Route": f"{plan['route']}, planned as {plan['passes']:,} pass(es) on "
        f"{plan['workers']:,} worker(s)",
        "Notes": "\n".join(plan["notes"]),
        "Time": f"{attrs['seconds']:,.1f} s",
        "Software": f"bigsubspace {attrs['version']}",
    }
    return {name: redact(text) for name, text in facts.items() if text}


def _range(values: np.ndarray, form: str) -> str:
    return " to ".join(dict.fromkeys(format(end, form) for end in (values.min(), values.max())))
