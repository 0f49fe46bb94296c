"""`splat inspect`."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import typer

from splatapp.cli.common.terminal import say, size_in_words, warn
from splatapp.formats.registry import SPLAT_FORMATS, STREAMED, UNREAD_FORMATS

_MOST_LISTED = 10


def inspect(
    path: Annotated[Path, typer.Argument(metavar="CAPTURE|RUN|FILE", help="A capture, a run or a splat file.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="A training option that affects how a capture is read, such as images=images_4. May be repeated.",
        ),
    ] = None,
) -> None:
    """Say what a capture holds and needs, how well a run's photos cover the scene, or what is in a splat file."""
    if (path / "config.yaml").is_file() and not _holds_a_capture(path):
        from splatapp.runs.coverage import describe_run

        report = {"kind": "run", **describe_run(path, warn)}
        lines = _run_lines(report) + _verdict_lines(report)
    elif _is_splats(path):
        from splatapp.export.describe import describe_splat_file, splat_file_lines

        report = describe_splat_file(path, warn)
        lines = splat_file_lines(report)
    else:
        report = _capture_report(path, assignments or [])
        lines = _capture_lines(report)
    say(json.dumps(report, indent=2) if as_json else "\n".join(lines))


def _is_splats(path: Path) -> bool:
    """Formats that are not read count too, so that they are refused by name and not tried as videos."""
    if path.name == "meta.json" or (path / "meta.json").is_file():
        from splatapp.formats.splat_files import is_sog_folder

        return is_sog_folder(path)
    return path.name.lower().endswith((*SPLAT_FORMATS, *UNREAD_FORMATS, STREAMED)) and not path.is_dir()


def _holds_a_capture(folder: Path) -> bool:
    """Whether a folder with a config.yaml is a capture and not a run. People keep a config with their photos."""
    from splatapp.capture.pose_formats import has_poses

    return not (folder / "checkpoints").is_dir() and (any(folder.glob("images*")) or has_poses(folder))


def _capture_report(path: Path, assignments: list[str]) -> dict[str, Any]:
    from splatapp.capture.describe import describe_capture, open_as_it_is
    from splatapp.config.files import merge_options, parse_assignments
    from splatapp.train.plan import make_plan

    config = merge_options(parse_assignments(assignments))
    capture = open_as_it_is(path, config)
    for warning in capture.warnings:
        warn(warning)
    plans = {engine: make_plan(config, capture, engine, config.ranks or 1) for engine in ("cpu", "cuda")}
    estimates = {
        engine: {
            "memory_bytes": plan.memory_bytes,
            "photo_bytes": plan.photo_bytes,
            "downscale": plan.config.downscale,
            "max_gaussians": plan.max_gaussians,
        }
        for engine, plan in plans.items()
    }
    split = {"train_views": len(plans["cpu"].train_views), "test_views": len(plans["cpu"].test_views)}
    return describe_capture(capture) | split | {"estimates": estimates}


def _capture_lines(report: dict[str, Any]) -> list[str]:
    from splatapp.capture.describe import format_title

    sizes = [f"{size['width']}x{size['height']}" for size in report["sizes"]]
    others = f" and {len(sizes) - 3} other sizes" if len(sizes) > 3 else ""
    alpha = f", {report['transparent']:,} with alpha" if report["transparent"] else ""
    cut = f", as {report['views']:,} views" if report["views"] > report["photos"] else ""
    lines = [
        f"Capture   {report['path']}: {format_title(report['format'])}",
        f"Photos    {report['photos']:,} usable{alpha}{cut or ','} of {', '.join(sizes[:3])}{others}; "
        f"{report['train_views']:,} to train on, {report['test_views']:,} held out",
    ]
    if report["poses"]:
        lines += [
            f"Poses     {report['poses']}",
            f"Cameras   {', '.join(f'{count} {model}' for model, count in report['cameras'].items())}",
            f"Points    {report['points']:,}" if report["points"] else "Points    none, so seeds will come from stereo",
        ]
    lines += _side_lines(report["missing_side"])
    skipped = defaultdict(list)
    for each in report["skipped"]:
        skipped[each["reason"]].append(each["name"])
    for reason, names in skipped.items():
        more = f" and {len(names) - 3:,} more, which --json lists" if len(names) > 3 else ""
        lines.append(f"Skipped   {len(names):,} ({reason}): {', '.join(names[:3])}{more}")
    for device, plan in zip(("a CPU", "a GPU"), report["estimates"].values(), strict=True):
        lines.append(
            f"Memory    about {size_in_words(plan['memory_bytes'])} with {device}: up to {plan['max_gaussians']:,} "
            f"Gaussians, and {size_in_words(plan['photo_bytes'])} of photos at downscale {plan['downscale']:g}"
        )
    return lines + [f"Note      {note}" for note in report["notes"]]


def _run_lines(report: dict[str, Any]) -> list[str]:
    coverage = report["coverage"]
    state = "finished" if report["finished"] else "unfinished"
    lines = [
        f"Run       {state}, step {report['step']:,} ({report['progress']:.0%}), {report['gaussians']:,} Gaussians",
        f"Capture   {report['capture']}: {report['train_views']} photos trained on, {report['test_views']} held out",
    ]
    if report["psnr"] is not None:
        lines.append(f"Held out  PSNR {report['psnr']:.2f} dB, SSIM {report['ssim']:.3f}")
    drawn = "" if coverage["weak_pixels"] is None else f", which draw {coverage['weak_pixels']:.1%} of the pixels"
    lines += [
        f"Coverage  the median Gaussian is seen by {coverage['median_degree']} photos",
        f"          fewer than three photos see {coverage['weak_gaussians']:.1%} of the Gaussians{drawn}",
    ]
    weak = coverage["weak_photos"]
    if weak is None:
        return [*lines, "Photos    their overlap is measured when the run finishes"]
    if not weak:
        return [*lines, "Photos    each overlaps its neighbours well"]
    lines.append(
        f"Photos    {len(weak)} with little overlap; take more near them. The share of each that three photos see:"
    )
    lines += [f"          {photo['overlap']:4.0%}  {photo['name']}" for photo in weak[:_MOST_LISTED]]
    if len(weak) > _MOST_LISTED:
        lines.append(f"          and {len(weak) - _MOST_LISTED} more, which --json lists")
    return lines


def _verdict_lines(report: dict[str, Any]) -> list[str]:
    if (verdict := report["verdict"]) is None:
        return _side_lines(report["coverage"]["missing_side"])
    return [f"Verdict   {verdict['grade']}. {verdict['summary']}", *(f"Next      {x}" for x in verdict["advice"])]


def _side_lines(side: dict[str, Any] | None) -> list[str]:
    from splatapp.core.sides import side_in_words

    return [f"Sides     {side_in_words(**side)}"] if side else []
