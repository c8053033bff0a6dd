"""Tables I and II of Foglino and Leonetti, as rank and value."""

from jaxcur.search.report.text_tables import METRIC_LABELS, Study, rank_grid
from jaxcur.text import TextTable

# Opt, Greedy, Depth, Parallel, C0 and Random, for jumpstart, regret and time to threshold.
_PUBLISHED = {
    "gridworld-12": [
        "1/-601.74 30/-860.03 30/-860.03 11/-738.29 7669/-2283.8 -2196.16",
        "1/-0.1851 1743/-0.2639 272/-0.2306 144/-0.2235 11499/-0.3611 -0.3142",
        "1/-315.6 1/-315.6 1/-315.6 1/-315.6 3/-1351.6 -",
    ],
    "gridworld-7": [
        "1/-360.9 135/-827.68 135/-827.68 104/-773.71 13620/-2624.8 -1794.0102",
        "1/-0.2776 1038/-0.4332 1038/-0.4332 259/-0.3887 4535/-0.4949 -0.5194",
        "1/-1643.7 1/-1643.7 1/-1643.7 1/-1643.7 7/-2788.1 -",
    ],
    "blockdude-9": [
        "1/-44.77 172/-49.04 172/-49.04 9/-47.32 7933/-49.9 -49.8066",
        "1/-0.3475 95/-0.4507 95/-0.4507 15/-0.3977 16435/-0.8068 -0.7379",
        "1/-2749.3 1/-2749.3 1/-2749.3 1/-2749.3 3/-2981.7 -",
    ],
    "blockdude-18": [
        "1/-49 8/-49.4 8/-49.4 7/-49.38 5221/-50 -49.9596",
        "1/-0.4244 131/-0.5232 131/-0.5232 2/-0.4315 4871/-0.796 -0.6902",
        "1/-3828 1/-3828 1/-3828 1/-3828 152/-4986 -",
    ],
}


def beside_the_paper(layerwise: Study, subset: Study) -> TextTable:
    name, rows = layerwise.experiment.name, []
    for index, label in enumerate(METRIC_LABELS.values()):
        for line in _PUBLISHED[name][index : index + 1]:
            rows.append([label, "paper", *(cell.replace("/", " / ") for cell in line.split())])
        for study in (layerwise, subset):
            rows.append([label, study.experiment.transfer, *rank_grid(study).rows[index][1:]])
    grid = rank_grid(layerwise)
    title = f"{grid.title} under layerwise and {subset.table.agents:,} under subset"
    return TextTable(title, ["Metric", "Source", *grid.header[1:]], rows)
