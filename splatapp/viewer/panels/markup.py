"""The panel's own HTML, which page.css styles. Whatever comes from a file or a path goes through `text`."""

import base64
import html
import io
import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import torch
from PIL import Image

from splatapp.core.model import Viewpoint
from splatapp.formats.curves import CurvePoint
from splatapp.viewer import ramps
from splatapp.viewer.looks import as_pixels
from splatapp.viewer.sources.album import Comparison
from splatapp.viewer.sources.source import Standing

_LARGEST_ERROR = 0.25  # of full scale, where the error map ends
_LARGEST_SIDE, _MOST_TICKS = 2048, 64


def plain(words: str) -> str:
    """A file name that is not valid Unicode could not be sent."""
    return words.encode(errors="replace").decode()


def text(words: str) -> str:
    return html.escape(plain(words))


def block(*parts: str) -> str:
    return f'<div class="sp">{"".join(parts)}</div>' if any(parts) else ""


def heading(words: str) -> str:
    return block(f"<h2>{text(words)}</h2>")


def note(words: str) -> str:
    return f'<div class="sp-note">{text(words)}</div>' if words else ""


def header(title: str, facts: Sequence[str]) -> str:
    return block(f'<h1 class="sp-name" title="{text(title)}">{text(title)}</h1>', note(" · ".join(facts)))


def choice(command: str, options: Sequence[str], chosen: str = "", disabled: Collection[str] = ()) -> str:
    buttons = (
        f'<button data-command="{command}:{option}" aria-pressed="{str(option == chosen).lower()}"'
        f"{' disabled' * (option in disabled)}>{option}</button>"
        for option in options
    )
    return f'<div class="sp-choice">{"".join(buttons)}</div>'


def legend(ramp: ramps.Ramp, labels: Sequence[str]) -> str:
    return f'{_ramp(ramp)}<div class="sp-row">{"".join(f"<small>{label}</small>" for label in labels)}</div>'


def standing(now: Standing) -> str:
    share = "" if now.progress is None else f" · {now.progress:.0%}"
    bar = "" if now.progress is None else f'<div class="sp-bar"><i style="width:{now.progress:.1%}"></i></div>'
    return block(f'<div class="sp-row"><b>{text(now.state)}</b><small>step {now.step:,}{share}</small></div>', bar)


def curve(points: Sequence[CurvePoint], marked: int | None) -> str:
    """The loss, on a logarithmic scale, with a line at step `marked`."""
    losses = [(point.step, point.loss) for point in points if point.loss and 0 < point.loss < math.inf]
    if len(losses) < 2:
        return ""
    steps, values = np.array(losses, dtype=float).T
    last, logs = max(steps.max(), 1), np.log(values)
    xs, ys = 100 * steps / last, 92 - 84 * (logs - logs.min()) / (np.ptp(logs) or 1)
    line = " ".join(f"{x:.2f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
    mark = "" if marked is None else '<line x1="{0:.2f}" x2="{0:.2f}" y1="0" y2="100"/>'.format(100 * marked / last)
    scores = [f"held out {point.psnr:.2f} dB" for point in points if point.psnr is not None]
    return block(
        f'<div class="sp-row"><small>Loss {values[-1]:.4f}</small><small>{"".join(scores[-1:])}</small></div>',
        '<svg class="sp-curve" role="img" aria-label="Loss curve" viewBox="0 0 100 100" preserveAspectRatio="none">',
        f'<polygon points="{xs[0]:.2f},100 {line} 100,100"/><polyline points="{line}"/>{mark}</svg>',
    )


def scrubber(last: int, place: int) -> str:
    """Drawn again only when its places change, or it would slip from under the pointer."""
    if last == 0:
        return ""
    return block(
        f'<input class="sp-scrubber" type="range" aria-label="Timeline" data-slides="step" max="{last}" '
        f'value="{place}"><div class="sp-ticks">{"<i></i>" * min(last + 1, _MOST_TICKS)}</div>',
        '<div class="sp-row"><small>Timeline</small><small>newest</small></div>',
    )


def photo_key(views: Sequence[Viewpoint]) -> str:
    held_out = sum(view.held_out for view in views)
    return (
        f'<div class="sp-row"><span>{_dot(False)}{len(views) - held_out:,} trained on</span>'
        f"<span>{_dot(True)}{held_out:,} held out</span></div>"
    )


def photo_list(views: Mapping[int, Viewpoint], scores: Mapping[str, float], chosen: int | None) -> str:
    rows = (
        f'<button data-command="photo:{index}" aria-pressed="{str(index == chosen).lower()}">{_dot(view.held_out)}'
        f'<span class="sp-name" title="{text(view.name)}">{text(view.name)}</span>'
        f"<small>{f'{scores[view.name]:.2f} dB' if view.name in scores else ''}</small></button>"
        for index, view in views.items()
    )
    return f'<div class="sp sp-photos">{"".join(rows)}</div>'


def strip(view: Viewpoint, comparison: Comparison) -> str:
    """The photo, the render and their difference, over the foot of the canvas."""
    figures = [_figure("Render", comparison.render)]
    if comparison.photo is not None and comparison.error is not None:
        error = torch.from_numpy(ramps.colored(comparison.error / _LARGEST_ERROR, ramps.ERROR)).permute(2, 0, 1)
        scale = f"<small>0</small>{_ramp(ramps.ERROR)}<small>{_LARGEST_ERROR:.0%}</small>"
        figures = [_figure("Photo", comparison.photo), *figures, _figure("Error", error, scale)]
    score = "" if comparison.psnr is None else f"<span>PSNR {comparison.psnr:.2f} dB</span>"
    return (
        f'<div class="sp sp-strip"><header><b class="sp-name">{text(view.name)}</b>{score}'
        f"<small>{_dot(view.held_out)}{'held out' if view.held_out else 'trained on'}</small>"
        '<button data-command="neighbour:-1" title="Previous  [" aria-label="Previous photo">&lsaquo;</button>'
        '<button data-command="neighbour:1" title="Next  ]" aria-label="Next photo">&rsaquo;</button>'
        '<button data-command="close" title="Close  Esc" aria-label="Close">&times;</button>'
        f"</header><section>{''.join(figures)}</section></div>"
    )


def _figure(name: str, color: torch.Tensor, extra: str = "") -> str:  # [3, H, W]
    image, file = Image.fromarray(as_pixels(color)), io.BytesIO()
    image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    image.save(file, "JPEG", quality=92, subsampling=0)
    source = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
    return (
        f'<figure tabindex="0"><img alt="{name}" src="{source}"><figcaption>{name}{extra}</figcaption></figure>'
        f'<div class="sp-large"><img alt="" src="{source}"></div>'
    )


def _ramp(ramp: ramps.Ramp) -> str:
    return f'<div class="sp-ramp" style="background:linear-gradient(90deg,{",".join(ramp)})"></div>'


def _dot(held_out: bool) -> str:
    return f'<i class="sp-dot{" sp-held" * held_out}"></i>'
