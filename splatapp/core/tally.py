"""The columns in which training sums, for each Gaussian, what the views it was blended into measured."""

# Since the last round of growth: the views that it was projected into, its growth signal, the length of its
# centre's plain gradient, and its largest blend weight. Then, in this pass over the photos, degree and visibility.
VIEWS, GROWTH_SUM, PULL_SUM, WEIGHT_PEAK, PASS_DEGREE, PASS_VISIBILITY = range(6)
ROUND = slice(VIEWS, PASS_DEGREE)
TALLY_WIDTH = 6

# A view counts towards a Gaussian's degree when it blends it with at least this weight, in pixels.
SEEN_WEIGHT = 0.05
