import csv
import json
import shutil
from xml.etree import ElementTree

import pytest
from PIL import Image

from splatapp.formats.curves import CurvePoint, write_curves
from tests.experiments.commands import command, invented_run


@pytest.fixture
def runs(tmp_path):
    for steps, scores in {100: (20, 21, 25), 200: (30, 30, 30)}.items():
        for seed, psnr in enumerate(scores):
            options = {"steps": steps, "save_every": steps // 4, "seed": seed}
            invented_run(tmp_path / "runs" / f"steps-{steps}_seed-{seed}", psnr, steps / 10 + seed, **options)
    return tmp_path / "runs"


def table(*arguments):
    outcome = command("compare", *arguments, "--json")
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


def test_seeds_are_averaged_and_only_the_options_that_differ_are_shown(runs):
    status, out, err = command("compare", runs, runs / "steps-100_seed-0")
    assert (status, err) == (0, "")
    assert [" ".join(line.split()) for line in out.splitlines()[:3]] == [
        "Run steps Runs PSNR SSIM Seconds Gaussians Memory GB",
        "steps-100 100 3 22.00 ± 2.65 0.5000 ± 0.0000 11.0 ± 1.0 1,500 ± 0 0.75 ± 0.00",
        "steps-200 200 3 30.00 ± 0.00 0.5000 ± 0.0000 21.0 ± 1.0 1,500 ± 0 0.75 ± 0.00",
    ]
    assert [row["options"] for row in table(runs, "--each")["rows"][1:3]] == [
        {"steps": 100, "seed": 1},
        {"steps": 100, "seed": 2},
    ]


def test_every_format_holds_the_same_results(runs, tmp_path):
    write_curves(runs / "steps-100_seed-0" / "curves.jsonl", [CurvePoint(step=9, seconds=1, gaussians=9, psnr=12)])
    files = {suffix: tmp_path / "new" / f"t.{suffix}" for suffix in ("csv", "md", "json", "png", "svg")}
    assert command("compare", runs, *(word for file in files.values() for word in ("--out", file))).status == 0
    first, _ = csv.DictReader(files["csv"].read_text().splitlines())
    assert (first["run"], float(first["psnr"]), float(first["psnr_std"])) == ("steps-100", 22, pytest.approx(7**0.5))
    row = json.loads(files["json"].read_text())["rows"][0]
    assert row["psnr"] == {"mean": 22, "std": pytest.approx(7**0.5)}
    assert [run["psnr"] for run in row["runs"]] == [20, 21, 25]
    assert "| steps-100 | 100   |    3 | 22.00 ± 2.65 |" in files["md"].read_text(encoding="utf-8")
    with Image.open(files["png"]) as plot:
        assert {(0x25, 0x63, 0xEB), (0xEA, 0x58, 0x0C)} <= {color[:3] for _, color in plot.getcolors(1 << 24)}
    assert ElementTree.parse(files["svg"]).getroot().tag.endswith("svg")


@pytest.mark.parametrize(
    ("difference", "warning"),
    [
        ({"photos": ("a.jpg", "c.jpg")}, "different splits"),
        ({"photos": ()}, "different splits"),
        ({"width": 32}, "different photo sizes, so scores are not comparable: a at 64x48, and b at 32x48"),
        ({"capture": "/captures/room"}, "2 captures"),
        ({"background": "black"}, "backgrounds"),
    ],
)
def test_an_unfair_comparison_is_warned_of_and_not_averaged(tmp_path, difference, warning):
    status, out, err = command("compare", invented_run(tmp_path / "a"), invented_run(tmp_path / "b", **difference))
    assert (status, err.count("warning:"), "±" in out) == (0, 1, False)
    assert warning in err


def test_a_moved_capture_is_the_same_capture(tmp_path):
    result = table(invented_run(tmp_path / "a"), invented_run(tmp_path / "b", capture="/moved/garden", seed=1))
    assert (len(result["rows"]), result["warnings"]) == (1, [])


def test_a_changed_capture_is_another_capture(tmp_path):
    metrics = invented_run(tmp_path / "b", seed=1) / "metrics.json"
    metrics.write_text(metrics.read_text().replace("garden", "other"))
    result = table(invented_run(tmp_path / "a"), tmp_path / "b")
    assert (len(result["rows"]), result["warnings"]) == (2, ["the capture's photos or poses changed between a and b."])


def test_a_recipe_that_ran_on_every_capture_gets_a_mean(tmp_path):
    for capture, images, budget, psnr in [("garden", "images_4", 900, 20), ("room", "images_2", 700, 30)]:
        scene = {"capture": f"/captures/{capture}", "images": images}
        invented_run(tmp_path / f"{capture}_ours", psnr, max_gaussians=budget, **scene)
        invented_run(tmp_path / f"{capture}_paper", psnr - 1, max_gaussians=5000, strategy="original", **scene)
    invented_run(tmp_path / "room_mcmc", 40, strategy="mcmc", **scene)
    means = [(row["options"], row["psnr"]["mean"]) for row in table(tmp_path)["over_captures"]]
    assert "paper (mean of 2 captures)" in command("compare", tmp_path).out
    assert means == [({"strategy": "default"}, 25), ({"max_gaussians": 5000, "strategy": "original"}, 24)]


def test_many_differing_options_are_told_as_changes(tmp_path):
    rates = dict.fromkeys(["lr_means", "lr_scales", "lr_quats", "lr_opacities", "lr_colors", "lr_sh"], 0.5)
    invented_run(tmp_path / "a", **rates)
    invented_run(tmp_path / "b")
    invented_run(tmp_path / "c", steps=7, **rates)
    lines = command("compare", tmp_path).out.splitlines()
    assert lines[0].split()[:3] == ["Run", "Runs", "PSNR"]
    assert lines[-3] == "a: steps=100 " + " ".join(f"{key}=0.5" for key in rates)
    assert lines[-1] == "c: as a, but steps=7"


def test_names_stay_text(tmp_path):
    names = ["=1+1", "@SUM(A1)", "-2;+3", r"$x^$ [a](b) _c_"]
    for number, name in enumerate(names):
        invented_run(tmp_path / name, loss=f"{tmp_path}/a.py:A", loss_options={"w": -number, "t": f"<b>|\n{number}"})
    files = [tmp_path / name for name in ("t.csv", "t.md", "t.png")]
    assert command("compare", tmp_path, *(word for file in files for word in ("--out", file))).status == 0
    rows = {row["run"]: row["loss_options.w"] for row in csv.DictReader(files[0].read_text().splitlines())}
    assert rows == {"'=1+1": "0", "'@SUM(A1)": "-1", "'-2;'+3": "-2", names[3]: "-3"}
    assert r"| \$x^\$ \[a\](b) \_c\_ | -3             | \<b\>\|\\n3 " in files[1].read_text()


def test_an_unfinished_run_is_left_out(runs):
    (runs / "steps-200_seed-2" / "metrics.json").unlink()
    status, out, err = command("compare", runs, "--json")
    assert (status, [len(row["runs"]) for row in json.loads(out)["rows"]]) == (0, [3, 2])
    assert "steps-200_seed-2: not finished" in err


def test_mistakes(runs, tmp_path):
    def complaint(*arguments):
        status, _, err = command("compare", *arguments)
        assert status == 2
        return err

    run = runs / "steps-100_seed-0"
    assert "no such folder" in complaint(runs, tmp_path / "absent")
    assert "not a run" in complaint(run / "splats.ply")
    assert ".csv" in complaint(runs, "--out", tmp_path / "table.xlsx")
    assert "a run's own file" in complaint(runs, "--out", run / "metrics.json")
    assert "no quality to plot" in complaint(invented_run(tmp_path / "all", photos=()), "--out", tmp_path / "p.png")
    shutil.copytree(run, tmp_path / "damaged")
    (tmp_path / "damaged" / "metrics.json").write_text((run / "metrics.json").read_text().replace("1500", '"x"'))
    assert "metrics.json: gaussians is missing or damaged" in complaint(tmp_path / "damaged")
