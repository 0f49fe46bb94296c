"""The panel's View page: the display mode, what does the drawing, the background and the up axis."""

from typing import NamedTuple

import viser

from splatapp.core.model import Model, Vector
from splatapp.export import ramps
from splatapp.viewer.display.canvas import AUTO, BROWSER, DRAWINGS, EXACT
from splatapp.viewer.display.settings import ALPHA, BACKGROUNDS, COLOUR, COVERAGE, DEPTH, MODES
from splatapp.viewer.panels.markup import render


class _Legend(NamedTuple):
    ramp: ramps.Ramp
    labels: tuple[str, ...]  # evenly spaced along the ramp


START, OVERVIEW = GO_TO = ("Start", "Overview")
UP_AXES: dict[str, Vector | None] = {
    "Auto": None,
    "+x": (1, 0, 0),
    "-x": (-1, 0, 0),
    "+y": (0, 1, 0),
    "-y": (0, -1, 0),
    "+z": (0, 0, 1),
    "-z": (0, 0, -1),
}
_OPTIONS = {"mode": MODES, "drawing": DRAWINGS, "background": tuple(BACKGROUNDS), "up": tuple(UP_AXES)}
_LEGENDS = {
    DEPTH: _Legend(ramps.DEPTH, ("near", "far")),
    ALPHA: _Legend(ramps.ALPHA, ("empty", "solid")),
    COVERAGE: _Legend(ramps.COVERAGE, ("0-1", "2", "4", "8", "16+")),
}
_MODE_NOTES = {COVERAGE: "How many training photos see each Gaussian. Take more photos of what is red or orange."}
_DRAWING_NOTES = {
    AUTO: "Fluid while you move, exact when you stop.",
    BROWSER: "Splats drawn by this browser, without view-dependent colour.",
    EXACT: "The engine's render: coarse while you move, full when you stop.",
}


class ViewPage:
    def __init__(self, gui: viser.GuiApi) -> None:
        self.chosen = {name: options[0] for name, options in _OPTIONS.items()}
        self._html = gui.add_html("")

    def choose(self, name: str, option: str) -> None:
        if option in _OPTIONS.get(name, ()):
            self.chosen[name] = option

    def update(self, model: Model, has_cameras: bool) -> None:
        unavailable = [COVERAGE] if model.degrees is None else []
        if self.chosen["mode"] in unavailable:
            self.chosen["mode"] = COLOUR
        mode, drawing = self.chosen["mode"], self.chosen["drawing"]
        self._html.content = render(
            "view_page.html",
            "page",
            options={name: options for name, options in _OPTIONS.items() if name != "up" or not has_cameras},
            chosen=self.chosen,
            disabled=unavailable,
            legend=_LEGENDS.get(mode),
            notes={"mode": _MODE_NOTES.get(mode), "drawing": _DRAWING_NOTES[drawing]},
            go_to=GO_TO,
        )
