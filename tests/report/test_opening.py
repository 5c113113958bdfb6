"""A report opens with its conclusion, a next command that runs, and where it came from."""

import html
import re
import shlex
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

import pytest
from matplotlib.figure import Figure

from tests.support.commands import write_recipe
from tests.support.sweeps import result
from trl_coverage.cli.main import main
from trl_coverage.report.plotting import WIDTH, picture, styles, with_legend
from trl_coverage.report.steps import can_be_typed, command_line
from trl_coverage.studies.sweep.after_training import sweep_step

HOSTILE = "a b'$(touch x);<i>"


def text_of(markup):
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


def test_the_page_and_the_terminal_say_what_was_found_and_what_to_run(keys, capsys):
    keys |= {"output_dir": HOSTILE, "stop": ["\n"], "min_precision": 0.001, "num_samples": 16, "variety": False}
    assert main(["sweep", "--config", write_recipe("sweep.yaml", **keys)]) == 0
    page, printed, found = Path(HOSTILE, "report.html").read_text(), capsys.readouterr().out, result(HOSTILE)
    opening = text_of(page[page.index("<body>") : page.index("<h2>")])
    facts = [f"Use T = {found['recommended_temperature']:g}: precision", "trl-coverage sweep", "trl-coverage export"]
    places = [opening.rindex(each) for each in (*facts, keys["eval_file"], f"trl {version('trl')}")]
    assert places == sorted(places) and keys["model_name_or_path"] in opening and "<i>" not in page

    search, export = map(text_of, re.findall(r'<div class="command text">(.*?)</div>', page))
    assert printed.rstrip().endswith(export) and search in printed
    assert main(shlex.split(search)[1:]) == 0 and "drawing 0" in capsys.readouterr().out
    assert result(HOSTILE)["search"] and main(shlex.split(export)[1:]) == 0
    assert Path(f"{HOSTILE}_model/config.json").is_file()
    assert ElementTree.parse(Path(HOSTILE, "frontier.svg")).getroot().tag.endswith("svg")


def test_a_value_is_never_taken_for_a_flag():
    words = shlex.split(command_line("export", "-run", output_dir="--here", stop=["\n", "a b"], top_p=[None, 0.5]))
    assert words[2:] == ["./-run", "--output_dir=--here", "--stop", "\\n", "a b", "--top_p", "null", "0.5"]
    assert can_be_typed({"stop": ["\n", "a b"], "run_name": "-a"})
    assert not any(can_be_typed({"stop": each}) for each in (["\t"], ["\n", "---"], ["\\n"]))


def test_the_sweep_after_training_reads_the_data_and_the_model_as_training_did():
    recipe = {"eval_file": "e.csv", "chosen_column": "good", "load_in_4bit": True, "trust_remote_code": False}
    recipe |= {"coverage_verifier": "math", "coverage_num_samples": 8, "coverage_eval_file": None}
    assert sweep_step(Path("run"), recipe).command == (
        "trl-coverage sweep --model_name_or_path run --verifier math --eval_file e.csv --load_in_4bit true "
        "--completion_column good --output_dir run_sweep"
    )


@pytest.mark.parametrize("names", [["a"], ["W" * 200], ["M" * 20] * 12, ["_<b>$x$&"] * 3])
def test_a_legend_is_whole_and_clear_of_the_axes(names):
    figure = Figure(figsize=(WIDTH, 3), layout="constrained")

    def draw():
        figure.subplots().plot([0, 1])
        return with_legend(figure, [*zip(names, styles(), strict=False)])

    drawn = picture("any", "", draw)
    figure.draw_without_rendering()
    (legend,), (axes,) = figure.legends, figure.axes
    box = legend.get_window_extent()
    assert box.x0 >= 0 and box.x1 <= figure.bbox.x1 and axes.bbox.height > 2 * figure.dpi
    assert all(each.get_window_extent().y0 >= axes.bbox.y1 for each in legend.texts)  # its blank border may touch
    written = "".join(each.text for each in ElementTree.fromstring(drawn.svg).iter() if each.tag.endswith("}text"))
    assert written.endswith("".join(names))
