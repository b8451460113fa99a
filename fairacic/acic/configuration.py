"""The statistical constants and size limits of an ACIC study. `discovery` has its own."""

# Hypothesis tests

#: Two-sided level at which a difference is significant. It is strict because a study makes many
#: comparisons, and rejecting a true hypothesis once can set wrong edge marks.
REJECTION_LEVEL = 0.999
#: Level of the interval that must lie within the margin: two one-sided tests at 5% (TOST).
EQUIVALENCE_LEVEL = 0.90
#: Probability that the observations refute a true graph, over all its independences (Bonferroni).
GRAPH_TEST_ALPHA = 0.002
#: p-value below which an excess of matching rows counts as repetition rather than chance.
REPEATED_ROWS_ALPHA = 1e-6
#: Probability of equal row frequencies below which a batch counts as a reordered copy of another,
#: if neither or if either is sorted by its outcomes.
SHUFFLED_COPY_ALPHA = 0.005
SORTED_COPY_ALPHA = 0.1
#: Rows absent from the observations that show one arm of a trial to be new.
MIN_NEW_ARM_ROWS = 30

# Experiment design

#: Power that a plan aims at for `min_effect`, on average over its two signs. It exceeds
#: REPORTED_POWER because the outcome's variance under the intervention is only estimated.
PLANNED_POWER = 0.875
#: Power that it keeps for the sign under which that variance is larger.
MIN_PLANNED_POWER = 0.83
#: Power at which a plan's `detectable_effect` is stated, in a two-sided test at 5%.
REPORTED_POWER = 0.80
#: Without `min_effect`, a plan makes the margin this many standard errors, so that about 95% of
#: valid adjustment sets pass the equivalence test.
MARGIN_STANDARD_ERRORS = 3.6
#: An untested effect whose interval is wider than this many margins is offered an experiment.
MAX_INTERVAL_MARGINS = 5
#: A numeric variable is set to these quantiles of its observed values.
SETTING_QUANTILES = (0.025, 0.975)
#: With a given PAG, the expected number of other variables settled per circle at the variable set.
SETTLED_PER_CIRCLE = 0.05

# Size limits

MAX_COLUMNS = 300
MAX_LEVELS = 100
MIN_ROWS_PER_LEVEL = 5  # on average
MIN_TRIALS = 4
#: A variable with more possible adjustment sets takes its effect from its trials alone.
MAX_SETS = 1024
MAX_SETS_WITH_REGRESSOR = 32

# Flexible regression, which checks a linear adjustment and a rejected independence

MAX_FLEXIBLE_ROWS = 20_000
MAX_INTERACTING_COLUMNS = 8  # with more covariates, no products are formed
SPLINE_KNOT_COUNT = 5
MIN_ROWS_PER_TERM = 5
