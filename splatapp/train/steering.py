"""ControlFlags from outside become orders on which all ranks agree."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from splatapp.core.control import ControlFlags
from splatapp.parallel.group import Group

_PAUSED_SECONDS = 0.05  # between exchanges


class Orders(NamedTuple):
    stop: bool = False
    save: bool = False
    preview: bool = False
    pause: bool = False
    overdue: bool = False  # rank 0's clock calls for a checkpoint

    @staticmethod
    def taken_from(flags: ControlFlags, overdue: bool = False) -> "Orders":
        """This rank's wishes. One that is made while this runs stays for the next time."""
        save, preview = flags.save, flags.preview
        if save:
            flags.save = False
        if preview:
            flags.preview = False
        return Orders(bool(flags.stop_signal), save, preview, flags.pause, overdue)

    @staticmethod
    def of_any(wishes: Sequence[Sequence[float]]) -> "Orders":
        return Orders(*(any(wish[column] for wish in wishes) for column in range(len(Orders._fields))))


def wait_out_pause(group: Group, flags: ControlFlags, serve: Callable[[Orders], None]) -> Orders:
    """Ranks go on exchanging wishes, so that none times out. Returns the orders that ended the pause."""
    while True:
        time.sleep(_PAUSED_SECONDS)
        orders = Orders.of_any(group.all_gather_counts(Orders.taken_from(flags)).tolist())
        if orders.stop or not orders.pause:
            return orders
        serve(orders)
