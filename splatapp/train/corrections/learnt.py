"""A table of the numbers that are learnt for each photo. Every rank holds all of it, and updates it alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from splatapp.runs.manifest import FIXED_CORRECTION_COLUMNS, CorrectionsRecord
from splatapp.train.step.schedule import cooled

_FINAL_RATE_SHARE = 0.02
_BETAS = (0.5, 0.95)  # a photo is visited once an epoch, so Adam's memory has to be short


def _remove_mean(values: np.ndarray) -> None:
    values -= values.mean(0)


@dataclass(frozen=True)
class Correction:
    """`width` numbers for each training photo. They start at zero, which must mean no correction."""

    name: str
    width: int
    learning_rate: float
    # Called after each epoch on the training photos' values [V, width], to remove in place what they all share.
    # The model, which is exported without corrections, then cannot drift away from the capture.
    recentre: Callable[[np.ndarray], None] = _remove_mean
    per_photo: bool = False  # whether the faces of one photo have the same values


class Corrections:
    def __init__(
        self,
        learnt: Sequence[Correction],
        view_count: int,
        train_views: Sequence[int],
        siblings: Sequence[Sequence[int]] = (),  # for each view, all views of its photo
    ) -> None:
        self._siblings = siblings
        self.learnt, self._train_views = {correction.name: correction for correction in learnt}, list(train_views)
        self.columns = {name: slice(*span) for name, span in FIXED_CORRECTION_COLUMNS.items()}
        self.width = max(columns.stop for columns in self.columns.values())
        for correction in learnt:
            if correction.name not in self.columns:
                self.columns[correction.name] = slice(self.width, self.width + correction.width)
                self.width += correction.width
        self._rates, self._per_photo = np.zeros(self.width), np.zeros(self.width, bool)
        for correction in learnt:
            self._per_photo[self.columns[correction.name]] = correction.per_photo
            self._rates[self.columns[correction.name]] = correction.learning_rate
        self.values = np.zeros((view_count, self.width))
        self._moments = np.zeros((view_count, 2, self.width))
        self._visits = np.zeros(view_count)

    def of(self, name: str, view: int) -> np.ndarray:  # [that correction's width]
        return self.values[view, self.columns[name]]

    def gains(self, views: Sequence[int]) -> np.ndarray:  # [len(views), 3]
        """The factors on red, green and blue that these photos have so far."""
        return np.exp(self.values[views, self.columns["exposure"]])

    def shared_with(self, view: int) -> Sequence[int]:
        """The views whose values an update of this one changes."""
        return self._siblings[view] if self._siblings else [view]

    def update(self, view: int, gradient: np.ndarray, progress: float) -> None:  # [width]
        """One Adam step for one view. Each face has its own moments, since their gradients differ in size."""
        self._visits[view] += 1
        unbiased = []
        for moment, beta, sample in zip(self._moments[view], _BETAS, (gradient, gradient**2), strict=True):
            moment += (1 - beta) * (sample - moment)
            unbiased.append(moment / (1 - beta ** self._visits[view]))
        rates = self._rates * cooled(_FINAL_RATE_SHARE, progress)
        self.values[view] -= rates * unbiased[0] / (np.sqrt(unbiased[1]) + 1e-15)
        for sibling in self.shared_with(view):
            self.values[sibling, self._per_photo] = self.values[view, self._per_photo]

    def recentre(self) -> None:
        values = self.values[self._train_views]
        for name, correction in self.learnt.items():
            correction.recentre(values[:, self.columns[name]])
        self.values[self._train_views] = values

    def as_record(self) -> CorrectionsRecord | None:
        if not self.learnt:
            return None
        return CorrectionsRecord(
            values=self.values.tolist(),
            moments=self._moments.tolist(),
            visits=self._visits.tolist(),
            columns={name: (columns.start, columns.stop) for name, columns in self.columns.items()},
        )

    def restore(self, record: CorrectionsRecord) -> None:
        """Columns are matched by name. A correction that the record lacks starts at zero."""
        values, moments, self._visits = np.array(record.values), np.array(record.moments), np.array(record.visits)
        for name in self.columns.keys() & record.columns.keys():
            ours, stored = self.columns[name], slice(*record.columns[name])
            self.values[:, ours], self._moments[:, :, ours] = values[:, stored], moments[:, :, stored]
