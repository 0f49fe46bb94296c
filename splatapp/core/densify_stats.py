"""The columns in which training sums, for each Gaussian, what the views that it was drawn in measured."""

# Since the last densification step:
VIEWS = 0  # how many views it was projected into
ABSGRAD_SUM = 1  # the length of its 2D centre's gradient, with each pixel's part taken without its sign
GRAD2D_SUM = 2  # the length of its 2D centre's gradient
WEIGHT_PEAK = 3  # its largest blend weight in one view, in pixels
# In this epoch:
EPOCH_VIEW_DEGREE = 4  # how many views saw it
EPOCH_VISIBILITY = 5  # its blend weight summed over the views, in pixels

SINCE_DENSIFICATION = slice(VIEWS, EPOCH_VIEW_DEGREE)
STATS_WIDTH = 6

SEEN_WEIGHT = 0.05  # a view sees a Gaussian when it blends it with at least this weight, in pixels
WELL_SEEN_VIEWS = 3  # a Gaussian that fewer views see is poorly constrained
