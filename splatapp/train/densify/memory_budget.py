"""How a GPU's memory is shared between the Gaussians, a step's work and the photos."""

from splatapp.core.params import params_width
from splatapp.train.plan import Plan
from splatapp.train.state import Runtime

_USABLE_SHARE = 0.85  # the allocator's blocks never fit exactly
_BYTES_PER_PIXEL = 200  # the images of one view, its loss, and their gradients
_BYTES_PER_SPLAT = 400  # a 2D splat, its gradient, and about eight (splat, tile) pairs while they are sorted
_FEWEST_GAUSSIANS = 10_000


def gaussians_that_fit(plan: Plan, free_bytes: int) -> int:
    """How many Gaussians all ranks can train together, if each has `free_bytes`."""
    room = _USABLE_SHARE * free_bytes - _image_bytes(plan)
    count = plan.ranks * room / (_kept_bytes(plan) + _working_bytes(plan))
    return max(_FEWEST_GAUSSIANS, int(round(count, -3)))


def room_for_photos(plan: Plan, free_bytes: int) -> int:
    """The bytes that are left of `free_bytes` once the model has `max_gaussians`."""
    model = plan.max_gaussians / plan.ranks * (_kept_bytes(plan) + _working_bytes(plan))
    return max(0, int(_USABLE_SHARE * free_bytes - _image_bytes(plan) - model))


def has_room_to_train(runtime: Runtime, plan: Plan, own_gaussians: int) -> bool:
    """Densification that only just fits would fail in the next step instead. Photos give up their memory first."""
    engine = runtime.engine
    needed = _image_bytes(plan) + own_gaussians * _working_bytes(plan) / 2  # few views see more than half
    if (free := engine.free_memory()) is None or free >= needed:
        return True
    runtime.images.keep_on_device(0)
    return (engine.free_memory() or 0) >= needed


def _image_bytes(plan: Plan) -> int:
    return _BYTES_PER_PIXEL * max(camera.width * camera.height for camera in plan.cameras)


def _kept_bytes(plan: Plan) -> int:
    """What is always held for one Gaussian: its params, Adam's two moments, and its stats."""
    return 3 * 4 * params_width(plan.config.sh_degree) + 40


def _working_bytes(plan: Plan) -> int:
    """What a step needs for a Gaussian that every view sees. Between steps, densification copies into this room."""
    row = 4 * params_width(plan.config.sh_degree)
    return row + plan.batch_size * (2 * row + _BYTES_PER_SPLAT)
