"""`report`: a comparison as one HTML page that needs nothing else."""

import os
from dataclasses import dataclass
from datetime import date
from html import escape
from pathlib import Path
from urllib.parse import quote

import jinja2
import xarray as xr
from numpy.typing import ArrayLike

from bigsubspace.engine.data.survey import Sharing
from bigsubspace.estimators.checks.inputs import shape_text
from bigsubspace.evaluation.queries import ranked_points
from bigsubspace.reporting.bases import bases_of
from bigsubspace.reporting.evidence import Evidence, gather_evidence
from bigsubspace.reporting.figures.chart import COLORS, legend_entries
from bigsubspace.reporting.originals import NoImagesError, find_originals
from bigsubspace.reporting.page import graphics
from bigsubspace.reporting.page.listings import run_facts
from bigsubspace.reporting.page.next_step import next_steps
from bigsubspace.reporting.page.sections import best_first, scored, sections_of
from bigsubspace.reporting.summary import summary
from bigsubspace.storage.outputs.publish import check_output, write_file
from bigsubspace.storage.places.locations import Location, Url

Given = ArrayLike | tuple[ArrayLike, ArrayLike] | None


@dataclass(frozen=True)
class ReportLink:
    """Where a report was written. A notebook shows it as a link."""

    location: Location

    def __repr__(self) -> str:
        return f"Report: {self.location}"

    def _repr_html_(self) -> str:
        text = escape(str(self.location))
        if self.location.is_local:
            # Jupyter serves files by their paths from the notebook, and opens no file: address.
            path = Path(self.location.url)
            is_near = path.anchor == Path.cwd().anchor
            address = quote(Path(os.path.relpath(path)).as_posix()) if is_near else path.as_uri()
            text = f'<a href="{address}" target="_blank">{text}</a>'
        return f'<span class="tex2jax_ignore mathjax_ignore">Report: {text}</span>'


def report(
    result: xr.Dataset,
    path: Url,
    *,
    images: Given = None,
    labels: Given = None,
    paths: Given = None,
    force: bool = False,
) -> ReportLink:
    """Write the answer of a comparison, what to do next, and its tables and figures as one page.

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

    Returns
    -------
    ReportLink
        Shows in a notebook as a link to the page.
    """
    write_report(result, path, given=(images, labels, paths), force=force)
    return ReportLink(Location.of(path))


def write_report(
    result: xr.Dataset,
    path: Url,
    *,
    given: tuple[Given, Given, Given] = (None, None, None),
    force: bool = False,
    saved_as: Location | None = None,
    sharing: Sharing | None = None,
) -> None:
    """`report`, for a caller that has stored the result or shares the pass over the images.

    `given` has the images, labels and paths. `saved_as` is by default where the result was opened
    from. `sharing` is not called if the images cannot be found.
    """
    answer = summary(result)
    check_output(path, force, "file")
    ranked, evidence = ranked_points(result), None
    bases = best_first(bases_of(result), ranked)
    try:
        originals = find_originals(result, *given)
    except NoImagesError as error:
        omissions = [f"Figures that need the images are left out. {error}"]
    else:
        best = ranked[0] if ranked else None
        evidence = gather_evidence(result, originals, scored(bases), best, sharing)
        omissions = _omissions(evidence)
    source = str(saved_as) if saved_as else result.encoding.get("source")
    page = _template().render(
        name=_name(result),
        day=result.attrs.get("date") or f"reported {date.today().isoformat()}",
        answer=answer,
        next_steps=next_steps(result, source) if ranked else [],
        omissions=omissions,
        sections=sections_of(result, answer, ranked, bases, evidence),
        facts=run_facts(result),
    )
    with write_file(path, force) as file:
        file.write(page.encode(errors="backslashreplace"))


def _name(result: xr.Dataset) -> str:
    """What was compared: the names of its stores and label column, or else its size."""
    stores, column = result.attrs["stores"], result.attrs["label_columns"][0]
    if not stores[0]:
        size = shape_text(result.mean_image.shape[1:])
        return f"{int(result.class_size.sum()):,} images of {size}"
    names = [Location.of(str(Location.of(store))).name for store in stores if store]
    by = f", by {column}" if column not in (None, "label") else ""
    return ", tested on ".join(names) + by


def _omissions(evidence: Evidence) -> list[str]:
    """What the page must say is missing, although the images were found."""
    omissions = []
    if not evidence.sampled.names:
        omissions.append(
            "Means and scores are not shown by class, since the labels that were compared are not "
            "a column of the store. Pass them as labels=."
        )
    if not evidence.has_pictures:
        omissions.append("No images are shown, since the rows have no height and width.")
    return omissions


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bigsubspace.reporting.page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "graphics": graphics,
        "legend_entries": legend_entries,
        "COLORS": COLORS,
    }
    return environment.get_template("report.html")
