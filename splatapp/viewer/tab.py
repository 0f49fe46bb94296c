"""One browser tab: the state that it is told, and the answers to its calls. All of it runs on the viewer's thread."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

from splatapp.core.errors import InputError
from splatapp.core.model import selected
from splatapp.export import picking
from splatapp.export.paths.keyframes import through_keyframes
from splatapp.export.saved.erasing import reaching_nearest
from splatapp.export.saved.opening import aligned
from splatapp.runs.edits import MOST_ERASURES
from splatapp.runs.units import known_units
from splatapp.viewer.display import pictures
from splatapp.viewer.display.downloads import download_stem, splat_download
from splatapp.viewer.display.layout import layout
from splatapp.viewer.display.packing import SPLATS_PER_MESSAGE, packed
from splatapp.viewer.display.shown import MOST_IN_BROWSER, Shown
from splatapp.viewer.display.status import figures_at, loss_curve
from splatapp.viewer.edit_store import EditStore
from splatapp.viewer.server import calls
from splatapp.viewer.server.web import valid_unicode
from splatapp.viewer.sources.ranking import PhotoRanking
from splatapp.viewer.sources.source import Snapshot, Source

Answer = tuple[dict[str, Any], bytes]
# A visitor is not told where on Earth the scene is.
_UNTOLD: Any = {"erasures": True, "version": True, "file_digest": True, "place": {"longitude", "latitude", "height"}}


class Tab:
    def __init__(self, source: Source, ranking: PhotoRanking, store_of: Callable[[str], EditStore]) -> None:
        self._source, self._ranking, self._store_of = source, ranking, store_of
        self.store: EditStore | None = None  # None until the tab has said who it is
        self._earlier: Snapshot | None = None
        self._shown: Shown | None = None
        self._sent: Shown | None = None  # what the browser holds, which lags while it loads
        self._generation = source.generation
        self._told: dict[str, Any] = {}

    def news(self, *, closing: bool) -> dict[str, Any]:
        """The parts of the state that have changed since the last call."""
        if self.store is None:
            return {}
        self.store.refresh()
        told, self._told = self._told, self._run_state() | self._edit_state(self.store) | {"closing": closing}
        return {name: value for name, value in self._told.items() if name not in told or told[name] != value}

    def answer(self, call: calls.Call) -> Answer:
        source = self._source
        if isinstance(call, calls.Hello):
            self.store = self._store_of(call.tab)
        if (store := self.store) is None:
            raise InputError("A tab says hello first.")
        if isinstance(call, calls.Once) and call.once:
            if call.once in store.done:
                return {}, b""
            store.done.append(call.once)
        match call:
            case calls.Hello():
                pass
            case calls.Pause():
                source.set_paused(call.paused)
            case calls.Show(step=None):
                self._earlier = None
            case calls.Show(step=int(step)):
                if step not in source.earlier:
                    raise InputError(f"Step {step:,} is not kept any more.")
                self._earlier = source.load(step, source.earlier[step])
            case calls.Edit():
                store.change(call.changes, call.gesture)
            case calls.Plain(call="undo" | "redo" | "save"):
                {"undo": store.undo, "redo": store.redo, "save": store.save}[call.call]()
            case calls.Plain(call="rank"):
                return {"more": self._ranking.advance()}, b""
            case _:
                if (shown := self._current()) is None:
                    raise InputError("The run has saved nothing yet.")
                return self._about_model(call, shown, store)
        return {}, b""

    def _about_model(self, call: calls.Call, shown: Shown, store: EditStore) -> Answer:
        source, edits = self._source, store.edits
        whole = (source.newest or shown.snapshot).model  # An earlier step has no cameras of its own.
        match call:
            case calls.Plain(call="layout"):
                return layout(whole) | {"in_metres": known_units(source.path, whole) is not None}, b""
            case calls.Draw():
                return {}, pictures.picture(shown.snapshot, shown.seen(edits, call.eye), call)
            case calls.Splats():
                return self._splats(call.start, shown)
            case calls.Plain(call="kept"):
                sent = self._sent or shown
                return {}, np.packbits(sent.kept(edits)[sent.browser_rows].numpy(), bitorder="little").tobytes()
            case calls.Pick():
                return {"found": _picked(call, shown, store)}, b""
            case calls.Erase():
                return {"erased": _erase(call, shown, store)}, b""
            case calls.Compare() if call.photo < len(whole.views):
                return pictures.comparison(whole.views[call.photo], shown.snapshot, source.photos), b""
            case calls.Plain(call="path") if len(edits.keyframes) > 1:
                path = through_keyframes(aligned(whole, edits), edits)
                assert path.fovs is not None
                rows = [path.positions + whole.origin, path.rotations.as_matrix()[:, 2], np.degrees(path.fovs)]
                return {"poses": np.column_stack(rows).tolist()}, b""
            case calls.Download():
                notes: list[str] = []
                return {"notes": notes}, splat_download(shown, edits, call.suffix, notes.append)
        raise InputError("There is no such photo or path.")

    def _splats(self, start: int, shown: Shown) -> Answer:
        """A part of the model. The first part decides which model, so that a slow link still gets a whole one."""
        sent = self._sent = shown if start == 0 or self._sent is None else self._sent
        model, rows = sent.model, sent.browser_rows
        header = {"key": f"{self._source.token}-{sent.key}", "count": len(rows), "origin": model.origin}
        header |= {"degree": model.gaussians.sh_degree, "antialiased": model.antialiased}
        return header, packed(selected(model, rows[min(start, len(rows)) :][:SPLATS_PER_MESSAGE]))

    def _current(self) -> Shown | None:
        if self._generation != self._source.generation:
            self._generation, self._earlier = self._source.generation, None
        if (snapshot := self._earlier or self._source.newest) is not (self._shown and self._shown.snapshot):
            self._shown = Shown(snapshot) if snapshot else None
        return self._shown

    def _run_state(self) -> dict[str, Any]:
        source, shown = self._source, self._current()
        step, earlier = shown.snapshot.step if shown else None, self._earlier and self._earlier.step
        model = shown and {
            "key": f"{self._source.token}-{shown.key}",
            "count": len(shown.model.gaussians),
            "fits": len(shown.model.gaussians) <= MOST_IN_BROWSER,
            "step": step,
            "caveat": shown.snapshot.caveat,
            "has_degrees": shown.model.degrees is not None,
            "has_views": bool(shown.model.views),
            "has_sky": shown.model.sky is not None,
            "stem": download_stem(source.title, step),
        }
        return {
            "process": source.token,
            "identity": source.identity,
            "title": valid_unicode(source.title),
            "scene": source.newest and f"{self._source.token}-{source.generation}-{len(source.newest.model.views)}",
            "model": model,
            "status": source.status and asdict(source.status),
            # Training deletes old steps, but the one being shown keeps its place.
            "steps": sorted({*source.earlier} if earlier is None else {*source.earlier, earlier}),
            "earlier": earlier,
            "curve": loss_curve(source.curve),
            "figures": figures_at(source.curve, step),
            "scores": {valid_unicode(name): psnr for name, psnr in self._ranking.scores.items()},
            "scoring": valid_unicode(self._ranking.note),
        }

    def _edit_state(self, store: EditStore) -> dict[str, Any]:
        edits = store.edits
        return {
            "edits": edits.model_dump(exclude=_UNTOLD),
            "erasures": len(edits.erasures),
            "reloads": store.reloads,
            "revision": f"{self._source.token}-{store.revision}",
            "kept": self._shown.count(edits) if self._shown else 0,
            "history": {"undo": bool(store.earlier), "redo": bool(store.undone)},
            "saving": {
                "when": store.saving,
                "unsaved": store.unsaved,
                "file": store.file and valid_unicode(store.file.path.name),
                "problem": valid_unicode(store.problem),
            },
        }


def _picked(call: calls.Pick, shown: Shown, store: EditStore) -> dict[str, list[float]] | None:
    origin = shown.model.origin
    view = shown.snapshot.renderer, shown.seen(store.edits, call.eye), call.eye.camera(origin), call.at
    if call.call == "pick":
        point = picking.surface_point(*view)
        return None if point is None else {"point": (point + origin).tolist()}
    floor = picking.floor_at(*view)
    return floor and {"point": (floor[0] + origin).tolist(), "normal": floor[1].tolist()}


def _erase(call: calls.Erase, shown: Shown, store: EditStore) -> int:
    """Returns how many Gaussians went. A stroke that would take none is not kept."""
    edits, erasure = store.edits, call.erasure
    if len(edits.erasures) >= MOST_ERASURES:
        raise InputError(f"Edits hold at most {MOST_ERASURES:,} erased regions. Export, and go on with that file.")
    before = shown.count(edits)
    if call.nearest:
        erasure = reaching_nearest(erasure, shown.model, shown.kept(edits).numpy())
    erasures = (*edits.erasures, erasure)
    if gone := before - shown.count(edits.model_copy(update={"erasures": erasures})):
        store.change({"erasures": erasures})
    return gone
