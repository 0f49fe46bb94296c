"""What all engines agree on: gsplat 1.5's constants, and the columns of splats2d."""

from splatapp.core.camera import Camera

NEAR, FAR = 0.01, 1e10
BLUR_VARIANCE = 0.3  # square pixels, added to each projected covariance
MIN_ALPHA, MAX_ALPHA = 1 / 255, 0.999
MIN_TRANSMITTANCE = 1e-4  # a pixel ends before the splat that would take it this low
MAX_SIGMAS = 3.33
LARGEST_RADIUS = 2.0**30  # pixels, so that it fits gsplat's int32
LARGEST_GRADIENT = 1e18  # Adam takes a larger one as zero, since its square would overflow
# A mean that moves along its Gaussian's own axes has its rate on each multiplied by a stride:
# (that axis's scale / STRIDE_SCALE) ^ STRIDE_POWER, kept within a factor of STRIDE_LIMIT from 1.
STRIDE_SCALE, STRIDE_POWER, STRIDE_LIMIT = 0.005, 0.7, 10.0

# A row of splats2d is one Gaussian as one camera sees it.
# The conic (A, B, C) is the inverse of the 2D covariance.
X, Y, CONIC_A, CONIC_B, CONIC_C, OPACITY, RED, GREEN, BLUE, DEPTH, RADIUS_X, RADIUS_Y = range(12)
SPLAT2D_WIDTH = 12
CENTRES, CONICS, COLORS, RADII = slice(0, 2), slice(2, 5), slice(6, 9), slice(10, 12)
# A planar row also has the splat's plane: its unit normal in the camera's axes, and the camera's distance from it.
NORMAL, PLANE_DISTANCE, PLANAR_WIDTH = 12, 15, 16
PLANE = slice(NORMAL, PLANAR_WIDTH)
PLANE_VARIANCE = 0.05  # square pixels, added to each axis, so that a disc seen edge-on still has a depth

# Radii have no gradient, so grad_splats2d uses their columns for two measurements.
WEIGHT = RADIUS_X  # alpha x transmittance, summed over pixels
ABSGRAD = RADIUS_Y  # the length of the centre's summed absolute gradients, per half image width and height

FARTHEST_OFF = 2.0  # a plane seen edge-on has no depth, so it is trusted only within this factor of its splats' centres
SOLID_ALPHA, THIN_SPREAD = 0.5, 0.02  # the surface loss ignores a clearer pixel, and tolerates this spread of log depth

SSIM_TAPS, SSIM_SIGMA = 11, 1.5
SSIM_C1, SSIM_C2 = 0.01**2, 0.03**2


def slope_limits(camera: Camera) -> tuple[float, float, float, float]:
    """The ranges of x/z and y/z within which the projection's Jacobian follows a Gaussian."""
    margin_x, margin_y = 0.15 * camera.width, 0.15 * camera.height
    return (
        -(camera.cx + margin_x) / camera.fx,
        (camera.width - camera.cx + margin_x) / camera.fx,
        -(camera.cy + margin_y) / camera.fy,
        (camera.height - camera.cy + margin_y) / camera.fy,
    )
