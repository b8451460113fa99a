"""The statistical constants of the rule for ``gamma="auto"``. A cost is minus a log prior odds."""

# The prior over causal graphs.
EDGE_COST = 1.0  # of each regressor in an equation, beyond BIC's penalty
REFERENCE_COLUMN_COUNT = 10  # with more columns, the prior odds of an edge fall in proportion
SPLINE_ORDER = 4  # the number of basis functions of each column that every equation may use
SPLINE_COST = 2.0  # of each nonlinear basis function, beyond an edge's
TARGET_INTERCEPT_COST = 3.0  # of a target whose intercept differs by environment
TARGET_SLOPES_COST = 8.0  # of a target whose slopes differ by environment
CAUSAL_PRIOR_ODDS = 8.0  # that the target has a parent, and that an apparent parent is a cause
MAX_ERROR_SHARE = 0.3  # of a column's variance, that may be measurement error

# The likelihood.
MAX_EFFECTIVE_ROWS = 30_000  # no model of real data is exact, so more rows add no evidence
NONLINEAR_EFFECTIVE_ROWS = 1000  # likewise, for a gain that a better basis might remove
SCREENING_LEVEL = 0.5  # the expected number of irrelevant columns that screening lets through

# The decisions.
ESTABLISHED_PROBABILITY = 0.95  # a column is decided at this probability, or at its complement
TEST_LEVEL = 0.005  # of the invariance test, and of the tests for roles and for outliers
MANY_ENVIRONMENTS = 10  # with as many, slight misfit in each can outweigh the posterior's evidence
GAP_TOLERANCE = 0.05  # a smaller gap may come from a slightly wrong function class
