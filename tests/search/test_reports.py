import csv
import json

import numpy as np
import pytest

import jaxcur
from jaxcur import text as output
from jaxcur.files import write_csv
from jaxcur.search.studies.transfer_effects import transfer_gains
from tests.helpers import SMALL, small

AWKWARD = {"plain": "<b>", "fire": "50%_x", "pit": "=1+1", "both": "$a^{$|"}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder, text = tmp_path_factory.mktemp("report"), SMALL
    for old, new in AWKWARD.items():
        text = text.replace(old, new)
    (folder / "@50%_x<b>.toml").write_text(text)
    experiment = jaxcur.load_experiment(folder / "@50%_x<b>.toml")
    (study,) = jaxcur.reproduce([experiment], out=folder, held_out_trials=5, store=folder / "store")
    return folder, study


def test_everything_is_written(report):
    folder, _ = report
    assert len(list(folder.glob("figure*.png"))) == len(list(folder.glob("figure*.pdf"))) == 5
    page = (folder / "report.html").read_text()
    assert page.count("<img") == page.count('src="data:image/png') == 7
    record = json.loads((folder / "run.json").read_text())
    assert (
        record["experiments"][0]["seed"] == 0
        and record["environment"]["jaxcur"] == jaxcur.__version__
    )


def test_the_tables_hold_what_live_searches_return(report):
    folder, study = report
    rows = list(csv.DictReader((folder / "tables.csv").read_text().splitlines()))
    assert len(rows) == 4 * 6
    evaluator = jaxcur.Evaluator(study.experiment)
    for row in (row for row in rows if row["choice"] in ("Greedy", "Depth", "Parallel")):
        found = jaxcur.find_curriculum(evaluator, row["metric"], row["choice"], held_out_trials=5)
        assert row["curriculum"].lstrip("'") == ",".join(found.curriculum)
        assert (float(row["value"]), float(row["held_out"])) == (found.value, found.held_out.value)
        better = sum(
            v > found.value for v in evaluator.values(study.table.curricula(), row["metric"])
        )
        assert row["rank"] == (str(better + 1) if np.isfinite(found.value) else "")


def test_names_stay_text(report, command):
    folder, _ = report
    page, latex, markdown = (
        (folder / name).read_text() for name in ("report.html", "tables.tex", "tables.md")
    )
    assert "&lt;b&gt;" in page and "<b>" not in page
    assert r"50\%\_x" in latex and "%" not in latex.replace(r"\%", "") and "<b>" not in latex
    assert r"\<b\>" in markdown
    command("export", folder / "store", "--out", folder / "all.csv")
    for name in ("tables.csv", "all.csv"):
        cells = [
            cell for row in csv.reader((folder / name).read_text().splitlines()) for cell in row
        ]
        assert "'@50%_x<b>" in cells and not any(cell.startswith(("=", "@")) for cell in cells)


def test_the_heat_map_is_blank_where_nothing_is_carried():
    experiment = small()
    gains = transfer_gains(jaxcur.Evaluator(experiment))
    assert np.isfinite(gains).astype(int).tolist() == [[0, 1, 1, 1], [0, 0, 0, 1], [0, 0, 0, 1]]
    alone, helped = jaxcur.Evaluator(experiment).values([(), ["fire"]], "regret")
    assert gains[1, 3] == pytest.approx(1 - helped / alone)


def test_compare_ranks_each_step_of_each_search(tmp_path):
    table = jaxcur.load_table("blockdude-18")

    def oracle(problem):
        problem.evaluate([table.best("regret")[0]])

    options = {"tables": [table], "metrics": ["regret"], "budget": 60, "seeds": 3}
    comparison = jaxcur.compare(["random", "greedy", oracle], out=tmp_path, **options)
    random, greedy, cheat = comparison.standings
    baseline = table.rank(table.values([()], "regret")[0], "regret").rank
    assert cheat.ranks.tolist() == [[baseline] + [1] * 59] * 3
    found = jaxcur.find_curriculum(table, "regret", "random", budget=60, search_seed=2)
    assert random.ranks[2, -1] == table.rank(found.value, "regret").rank
    assert len(greedy.ranks) == 1 and str(comparison).splitlines()[3].startswith("oracle")
    assert {path.suffix for path in tmp_path.iterdir()} == {".md", ".csv", ".png", ".pdf"}


def test_cells_stay_text(tmp_path):
    grid = output.TextTable("", ["name"], [[name] for name in AWKWARD.values()])
    for escaped in [r"\ensuremath{<}b\ensuremath{>}", r"50\%\_x", r"\$a\^{}\{\$"]:
        assert escaped in output.latex(grid)
    assert r"\$a^{\$\|" in output.markdown(grid)
    write_csv(tmp_path / "cells.csv", ["text", "number"], [["=1+1", -1.5]])
    assert (tmp_path / "cells.csv").read_text() == "text,number\n'=1+1,-1.5\n"
