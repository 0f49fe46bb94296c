"""The top of the panel: what is shown, how its training stands, and the slider through its steps."""

import viser

from splatapp.formats.curves import CurvePoint
from splatapp.viewer.panels import markup
from splatapp.viewer.sources.source import Moment, Source


class Timeline:
    def __init__(self, gui: viser.GuiApi, source: Source) -> None:
        self._source = source
        self._header, self._standing, self._pause, self._curve = (gui.add_html("") for _ in range(4))
        self._slider = gui.add_html("")
        self._steps: list[int] = []  # at the slider's places, but for its last, which follows the newest model
        self._wanted: int | None = None
        self._held: Moment | None = None
        self._replacements = source.replacements
        self._drawn: tuple[list[CurvePoint], int | None] | None = None

    @property
    def _held_step(self) -> int | None:
        return self._held.step if self._held else None

    def move_to(self, place: int) -> None:
        self._wanted = self._steps[place] if place < len(self._steps) else None

    def moment(self) -> Moment | None:
        """The model that the slider is at."""
        if replaced := self._replacements != self._source.replacements:
            self._replacements, self._wanted = self._source.replacements, None
        step, earlier = self._wanted, self._source.earlier
        if step is None:
            self._held = None
        elif step in earlier and step != self._held_step:
            self._wanted = self._held_step  # should it be damaged
            self._wanted, self._held = step, self._source.load(step, earlier[step])
        # Training thins out what it has saved, but a step that is being looked at keeps its place.
        held = self._held_step
        if (steps := sorted({*earlier} if held is None else {*earlier, held})) != self._steps or replaced:
            place = len(steps) if held is None else steps.index(held)
            self._steps, self._slider.content = steps, markup.scrubber(len(steps), place)
        return self._held or self._source.newest

    def update(self, moment: Moment | None) -> None:
        source, now = self._source, self._source.standing
        facts = ["Waiting for the first model…"]
        if moment:
            step = "" if moment.step is None else f"step {moment.step:,}"
            facts = [fact for fact in (f"{len(moment.model.gaussians):,} Gaussians", step, moment.caveat) if fact]
        self._header.content = markup.header(source.title, facts)
        self._standing.content = markup.standing(now) if now else ""
        pause = markup.choice("training", ["Resume" if now.paused else "Pause"]) if now and now.pausable else ""
        self._pause.content = markup.block(pause)
        if (drawn := (source.curve, self._held_step)) != self._drawn:
            self._drawn, self._curve.content = drawn, markup.curve(*drawn)
