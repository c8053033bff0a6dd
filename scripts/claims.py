"""Checks the paper's claims against a set of studies."""

import itertools
import math
from collections.abc import Mapping, Sequence

from scipy import stats

from jaxcur.search.report.text_tables import Study
from jaxcur.text import TextTable

_SEARCHES = ("Greedy", "Depth", "Parallel")
_SMOOTH = ("jumpstart", "regret")  # These are never -∞.
_PAPER_METRICS = (*_SMOOTH, "time_to_threshold")


def claims_grid(sets: Mapping[str, Sequence[Study]]) -> TextTable:
    """Each set has the four experiments: two of GridWorld, and then two of BlockDude."""
    columns = [_evidence(studies) for studies in sets.values()]
    rows = [[claim, *(column[claim] for column in columns)] for claim in columns[0]]
    return TextTable("Evidence on the paper's claims", ["Measure", *sets], rows)


def _share(outcomes: Sequence[bool]) -> str:
    return f"{sum(outcomes)} of {len(outcomes)}"


def _typical_rank(studies: Sequence[Study], metrics: Sequence[str]) -> str:
    choices = [
        study.choices[m][search] for study in studies for m in metrics for search in _SEARCHES
    ]
    ranks = [choice.rank.rank for choice in choices if choice.rank]
    return f"{stats.gmean(ranks):.1f}" if ranks else "-"


def _width_gain(studies: Sequence[Study]) -> str:
    ratios = [ranks[0] / ranks[-1] for study in studies for ranks in study.width_ranks.values()]
    return f"{stats.gmean(ratios):.0f}"


def _evidence(studies: Sequence[Study]) -> dict[str, str]:
    cells = [study.choices[metric] for study in studies for metric in _PAPER_METRICS]
    smooth = [study.choices[metric] for study in studies for metric in _SMOOTH]
    long, wide = [studies[1], studies[2]], [studies[0], studies[3]]  # L = 7, 5 against n = 12, 18
    optima = [study.choices["time_to_threshold"]["Opt"] for study in studies]
    curves = [ranks for study in studies for ranks in study.width_ranks.values()]

    def order(better: str, worse: str) -> str:
        pairs = [(cell[better].value, cell[worse].value) for cell in cells]
        counts = [
            sum(a > b for a, b in pairs),
            sum(a == b for a, b in pairs),
            sum(a < b for a, b in pairs),
        ]
        return " / ".join(map(str, counts))

    def jumpstart_gain(pair: Sequence[Study]) -> str:
        held_out = [(s.choices["jumpstart"]["Opt"].held_out, s.experiment) for s in pair]
        gaps = [f.gain / (e.by_name[e.final].optimal_return - f.baseline) for f, e in held_out]
        return ", ".join(f"{gap:.0%}" for gap in gaps)

    return {
        "Searches that beat no curriculum": _share(
            [c[s].value > c["C0"].value for c in cells for s in _SEARCHES]
        ),
        "The same beyond the noise on held-out trials (jumpstart, regret)": _share(
            [not cell[search].held_out.within_noise for cell in smooth for search in _SEARCHES]
        ),
        "Searches that beat the mean of all curricula (jumpstart, regret)": _share(
            [
                study.choices[metric][search].value > study.random[metric]
                for study, metric, search in itertools.product(studies, _SMOOTH, _SEARCHES)
            ]
        ),
        "Parallel better than / equal to / worse than Depth": order("Parallel", "Depth"),
        "Depth better than / equal to / worse than Greedy": order("Depth", "Greedy"),
        "Tasks in the time-to-threshold optimum": ", ".join(
            str(len(best.curriculum)) if math.isfinite(best.value) else "-" for best in optima
        ),
        "Typical rank for jumpstart / regret / time to threshold": " / ".join(
            _typical_rank(studies, [metric]) for metric in _PAPER_METRICS
        ),
        "Width curves on which a wider beam does worse": _share(
            [any(a < b for a, b in itertools.pairwise(ranks)) for ranks in curves]
        ),
        "Rank at width 1 over rank at width 100: long / many tasks": " / ".join(
            map(_width_gain, (long, wide))
        ),
        "Typical rank (jumpstart, regret): long / many tasks": " / ".join(
            _typical_rank(pair, _SMOOTH) for pair in (long, wide)
        ),
        "Gap to the optimal return closed by the best jumpstart: GridWorld": jumpstart_gain(
            studies[:2]
        ),
        "The same in BlockDude": jumpstart_gain(studies[2:]),
    }
