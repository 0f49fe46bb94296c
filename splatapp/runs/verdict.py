"""Whether a run is good, in words, and what to do next. The report and `splat inspect` both give it."""

from dataclasses import dataclass
from statistics import median

from splatapp.config.options import Config
from splatapp.core.sides import MissingSide, side_in_words
from splatapp.runs.metrics import Metrics

# Rules of thumb for held-out scores: published scenes that look like their photos are above the first of each pair.
_GOOD_PSNR, _POOR_PSNR, _GOOD_SSIM, _POOR_SSIM = 24.0, 19.0, 0.8, 0.6
_ODD_ONE_OUT, _LIGHT_GAIN = 5.0, 1.0  # dB
_MANY_WEAK, _FEW_PHOTOS, _SHORT_EPOCHS = 0.25, 40, 15


@dataclass(frozen=True)
class Verdict:
    grade: str  # Good, Fair, Poor or Unscored
    summary: str
    advice: list[str]  # the most useful first


def judge(metrics: Metrics, config: Config, side: MissingSide | None, weak_photos: list[str]) -> Verdict:
    grade, summary = _by_scores(metrics)
    is_patchy = len(weak_photos) > _MANY_WEAK * metrics.train_views
    advice = [side_in_words(**side.as_json())] if side else []
    if weak_photos:
        count = f"{len(weak_photos)} photos overlap" if len(weak_photos) > 1 else "One photo overlaps"
        advice.append(f"{count} the others too little. Take more near {' and '.join(weak_photos[:2])}.")
    if len(metrics.views) > 2:
        worst, usual = min(metrics.views, key=lambda view: view.psnr), median(view.psnr for view in metrics.views)
        if worst.psnr < usual - _ODD_ONE_OUT:
            advice.append(
                f"{worst.name} scores {usual - worst.psnr:.0f} dB under the usual. Look at it: if it is sharp and "
                "nothing moved, take more photos near it."
            )
    if grade in ("Fair", "Poor"):
        advice += _remedies(metrics, config)
    if side or is_patchy:
        summary += f" {'It has no photos from one side' if side else 'Much of it rests on too few photos'}, "
        summary += "so it will look wrong from there."
        grade = "Fair" if grade == "Good" else grade
    if grade == "Unscored":
        advice.append("For scores, train with --holdout 8.")
    if grade == "Good":
        advice.append("Level, crop and clean it in `splat view`, and then write it with `splat export`.")
    return Verdict(grade, summary, advice)


def _by_scores(metrics: Metrics) -> tuple[str, str]:
    if metrics.psnr is None or metrics.ssim is None:
        return "Unscored", "No photo was held out, so nothing measures how it looks from a new place."
    if metrics.psnr >= _GOOD_PSNR and metrics.ssim >= _GOOD_SSIM:
        return "Good", "It closely matches photos that it was not trained on."
    if metrics.psnr >= _POOR_PSNR and metrics.ssim >= _POOR_SSIM:
        return "Fair", "It matches photos that it was not trained on, but is soft or wrong in places."
    return "Poor", "It does not match photos that it was not trained on. Expect smears away from where you stood."


def _remedies(metrics: Metrics, config: Config) -> list[str]:
    is_short = metrics.steps * (config.batch_size or 1) < _SHORT_EPOCHS * metrics.train_views
    remedies = [
        (is_short, "It trained only briefly. Train with more --steps, or with --preset quality."),
        (
            metrics.train_views < _FEW_PHOTOS,
            f"{metrics.train_views} photos are few. Take 80 or more, in small steps and from several heights.",
        ),
        (
            not config.exposure and (metrics.psnr_color_fitted or 0) > (metrics.psnr or 0) + _LIGHT_GAIN,
            "The photos differ in brightness or colour. Train with --set exposure=true.",
        ),
    ]
    general = (
        "Try --preset quality. If things moved between photos, add --set mask_transients=true; if edges are "
        "doubled, --set refine_poses=true."
    )
    return [text for applies, text in remedies if applies] or [general]
