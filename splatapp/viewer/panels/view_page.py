"""The panel's first page: what to draw, and how."""

import viser

from splatapp.core.model import Model, Vector
from splatapp.viewer import ramps
from splatapp.viewer.canvas import AUTO, BROWSER, DRAWINGS, EXACT
from splatapp.viewer.looks import ALPHA, BACKGROUNDS, COLOUR, COVERAGE, DEPTH, MODES
from splatapp.viewer.panels import markup

START, OVERVIEW = PLACES = ("Start", "Overview")
UPS: dict[str, Vector | None] = {
    "Auto": None,
    "+x": (1, 0, 0),
    "-x": (-1, 0, 0),
    "+y": (0, 1, 0),
    "-y": (0, -1, 0),
    "+z": (0, 0, 1),
    "-z": (0, 0, -1),
}
_OPTIONS = {"mode": MODES, "drawing": DRAWINGS, "background": tuple(BACKGROUNDS), "up": tuple(UPS)}
_LEGENDS = {
    COLOUR: "",
    DEPTH: markup.legend(ramps.DEPTH, ["near", "far"]),
    ALPHA: markup.legend(ramps.ALPHA, ["empty", "solid"]),
    COVERAGE: markup.legend(ramps.COVERAGE, ["0-1", "2", "4", "8", "16+"])
    + markup.note("How many training photos see each Gaussian. Take more of what is red or orange."),
}
_DRAWING_NOTES = {
    AUTO: "Fluid while you move, exact when you stop.",
    BROWSER: "Splats drawn by this browser, without view-dependent colour.",
    EXACT: "The engine's render: coarse while you move, full when you stop.",
}
_HELP = "Drag to orbit, right-drag to pan, scroll to zoom. Fly with WASD, Q and E; turn with the arrow keys."


class ViewPage:
    def __init__(self, gui: viser.GuiApi) -> None:
        self.chosen = {name: options[0] for name, options in _OPTIONS.items()}
        self._html = gui.add_html("")

    def choose(self, name: str, option: str) -> None:
        if option in _OPTIONS.get(name, ()):
            self.chosen[name] = option

    def update(self, model: Model, has_cameras: bool) -> None:
        unknown = [COVERAGE] if model.degrees is None else []
        if self.chosen["mode"] in unknown:
            self.chosen["mode"] = COLOUR
        below = {"mode": _LEGENDS[self.chosen["mode"]], "drawing": markup.note(_DRAWING_NOTES[self.chosen["drawing"]])}
        groups = [
            markup.heading(name)
            + markup.block(markup.choice(name, options, self.chosen[name], unknown), below.get(name, ""))
            for name, options in _OPTIONS.items()
            if name != "up" or not has_cameras
        ]
        camera = markup.heading("Go to") + markup.block(markup.choice("go", PLACES), markup.note(_HELP))
        self._html.content = "".join([*groups, camera])
