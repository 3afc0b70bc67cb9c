"""The report's parts in order: what was found, and then the diagnostics, folded away."""

from dataclasses import dataclass

import xarray as xr

from bigsubspace.evaluation.queries import Point
from bigsubspace.reporting.bases import Basis
from bigsubspace.reporting.evidence import Evidence
from bigsubspace.reporting.page import exhibits, listings
from bigsubspace.reporting.summary import Summary

# Of a grid of subspaces, only the best few have their diagnostics drawn.
MOST_DIAGNOSED = 3
Item = exhibits.Exhibit | listings.Listing


@dataclass(frozen=True)
class Section:
    """A heading, figures and tables in order, and remarks that come before them."""

    title: str
    items: list[Item]
    remarks: tuple[str, ...] = ()
    is_folded: bool = False


def best_first(bases: list[Basis], ranked: list[Point]) -> list[Basis]:
    """The subspaces that could be found, in the order of their best pairings."""
    by_name = {basis.name: basis for basis in bases if len(basis.shares)}
    return [by_name[x] for x in dict.fromkeys([*(x[0] for x in ranked), *by_name]) if x in by_name]


def scored(bases: list[Basis]) -> list[Basis]:
    """Of subspaces that are `best_first`, those whose scores are shown."""
    return [basis for basis in bases[:MOST_DIAGNOSED] if basis.gives_scores]


def sections_of(
    result: xr.Dataset,
    answer: Summary,
    ranked: list[Point],
    bases: list[Basis],
    evidence: Evidence | None,
) -> list[Section]:
    """Every section that has something to show. `bases` are `best_first`."""
    sections = []
    if ranked:
        best = listings.best_pairings(result, ranked, listings.MOST_PAIRINGS)
        sections.append(Section("Recognition", [best, *exhibits.recognition(result, ranked)]))
        sections.append(Section("Classes and mistakes", _errors(result, ranked[0], evidence)))
    if evidence and evidence.has_pictures:
        lost = ", ".join(basis.name for basis in bases if basis.steps is None)
        remark = f"The result could not keep the steps of {lost}, so they are not shown."
        steps: list[Item] = list(exhibits.steps(bases, evidence))
        sections.append(Section("Preprocessing", steps, (remark,) if lost else ()))
    sections.append(_all_pairings(result, answer, ranked))
    sections.append(_subspaces(result, bases, evidence))
    if evidence:
        sections.append(_scores(bases, evidence))
    return [section for section in sections if section.items or section.remarks]


def _errors(result: xr.Dataset, best: Point, evidence: Evidence | None) -> list[Item]:
    items: list[Item] = [listings.classes(result, best), exhibits.confusion(result, best)]
    if evidence and len(evidence.mistakes):
        shown = exhibits.mistakes if evidence.has_pictures else listings.mistakes
        items.append(shown(result, best, evidence))
    return items


def _all_pairings(result: xr.Dataset, answer: Summary, ranked: list[Point]) -> Section:
    items: list[Item] = []
    if len(ranked) > listings.MOST_PAIRINGS:
        items.append(listings.best_pairings(result, ranked, len(ranked)))
    if ranked:
        items.append(listings.at_one_k(result, answer))
    items += listings.undefined_points(result)
    return Section("All pairings", items, is_folded=bool(ranked))


def _subspaces(result: xr.Dataset, bases: list[Basis], evidence: Evidence | None) -> Section:
    shown, is_whole = bases[:MOST_DIAGNOSED], result.attrs["cv"] == "leave-one-out"
    training = "the first fold's training set" if result.sizes["fold"] > 1 else "the training set"
    remark = f"The subspaces shown are those of {'all the images' if is_whole else training}"
    kept = [basis.name for basis in shown if basis.name in listings.not_refitted(result)]
    if kept and not is_whole:
        remark += f", except for {', '.join(kept)}, fitted to all the images"
    remarks = [f"{remark}."] if shown else []
    if len(bases) > len(shown):
        remarks.append(f"They are the best {len(shown)} of {len(bases)}.")
    if features := ", ".join(basis.name for basis in shown if not len(basis.components)):
        remarks.append(f"There are no basis images of {features}: the steps give features.")
    items: list[Item] = list(exhibits.subspaces(shown, evidence))
    return Section("Subspaces", items, tuple(remarks), is_folded=True)


def _scores(bases: list[Basis], evidence: Evidence) -> Section:
    items: list[Item] = [*exhibits.scores(scored(bases), evidence), *listings.normality(evidence)]
    lost = ", ".join(basis.name for basis in bases[:MOST_DIAGNOSED] if not basis.gives_scores)
    remark = (
        f"Scores in {lost} are left out, since a result does not keep all that is needed to "
        "project through those steps. Fit a model, and give its scores to bs.plot.score_pairs "
        "and bs.normality."
    )
    return Section("Scores and their normality", items, (remark,) if lost else (), is_folded=True)
