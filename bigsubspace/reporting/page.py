"""`report`: a comparison as one HTML page that needs nothing else."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import jinja2
import xarray as xr
from matplotlib import style

from bigsubspace.evaluation.queries import Point
from bigsubspace.reporting import figures, page_tables
from bigsubspace.reporting.bases import Basis, bases_of
from bigsubspace.reporting.evidence import Evidence, gather_evidence
from bigsubspace.reporting.originals import NoImagesError, find_originals
from bigsubspace.reporting.summary import ranked_points, summary
from bigsubspace.storage.locations import Url
from bigsubspace.storage.publish import check_output, write_file


@dataclass(frozen=True)
class Section:
    """A heading, a remark, and figures and tables in order."""

    title: str
    remark: str = ""
    items: list[figures.Exhibit | page_tables.Listing] = field(default_factory=list)


def report(
    result: xr.Dataset,
    path: Url,
    *,
    images: Any = None,
    labels: Any = None,
    paths: Any = None,
    force: bool = False,
) -> None:
    """Write the answer, the tables, the figures and the settings of a comparison as one page.

    The page opens offline and runs no script. The figures that need pixels take one pass, on the
    active scheduler. If the images cannot be found, the page leaves those out and says so.

    Parameters
    ----------
    result : xarray.Dataset
        From `compare` or `open_result`.
    path : path or URL
    images, labels, paths : arrays, optional
        What was compared; after `test=`, each as the tuple (training, test). By default they are
        read from the store that was compared, if it has not changed.
    force : bool
        Replace an existing file.
    """
    answer = summary(result)
    check_output(path, force, "file")
    bases, ranked = bases_of(result), ranked_points(result)
    best = ranked[0] if ranked else None
    evidence, omission = _evidence(result, images, labels, paths, bases, best)
    with style.context(["default", figures.STYLE]), warnings.catch_warnings():
        # The browser draws the text, with its own fonts for the scripts that matplotlib's lack.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        sections = _sections(result, bases, ranked, evidence)
    sections[0].items.insert(0, page_tables.study_table(result, answer))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bigsubspace.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html").render(
        headline=answer.headline,
        omission=omission,
        sections=[section for section in sections if section.items],
        facts=page_tables.run_facts(result),
    )
    with write_file(path, force) as file:
        file.write(page.encode(errors="backslashreplace"))


def _evidence(
    result: xr.Dataset, images: Any, labels: Any, paths: Any, bases: list[Basis], best: Point | None
) -> tuple[Evidence | None, str]:
    """The summaries of the pixels, and what the page must say is missing."""
    try:
        originals = find_originals(result, images, labels, paths)
    except NoImagesError as error:
        return None, f"Mean images, scores, reconstructions and mistakes are left out. {error}"
    evidence, omissions = gather_evidence(result, originals, bases, best), []
    if not evidence.sampled.names:
        omissions.append(
            "Means and scores are not shown by class, since the labels that were compared are not "
            "a column of the store. Pass them as labels=."
        )
    if not evidence.has_pictures:
        omissions.append("No images are shown, since the rows have no height and width.")
    return evidence, " ".join(omissions)


def _sections(
    result: xr.Dataset, bases: list[Basis], ranked: list[Point], evidence: Evidence | None
) -> list[Section]:
    is_whole = result.attrs["cv"] == "leave-one-out"
    training = "the first fold's training set" if result.sizes["fold"] > 1 else "the training set"
    fitted_to = "all the images" if is_whole else training
    if not is_whole and not result.attrs["refit"]:
        fitted_to += ", except for PCA, which was fitted to all the images"
    recognition, errors = Section("Recognition"), Section("Mistakes")
    subspaces = Section("Subspaces", f"The subspaces shown are those of {fitted_to}.")
    scores = Section("Scores and their normality")
    if ranked:
        recognition.items.append(page_tables.best_table(result, ranked))
        recognition.items.extend(figures.recognition(result, ranked))
        errors.items.extend(figures.errors(result, ranked[0], evidence))
    recognition.items.extend(page_tables.undefined_tables(result))
    subspaces.items.extend(figures.subspaces(result, bases, evidence))
    if evidence:
        errors.items.extend(page_tables.mistake_tables(evidence))
    if evidence and bases:
        scores.items.extend(figures.scores(bases, evidence))
        scores.items.extend(page_tables.normality_tables(evidence))
    return [recognition, errors, subspaces, scores]
