"""The statistical constants of ACIC with no graph. Effects are in standard units.

The moves in `structure_search` have further constants, which only shape its proposals.

numba compiles the constants of the prior and of Fisher scoring into its cached kernels. After
changing one of those, delete this package's `__pycache__` directory.
"""

# Limits on the table.
MAX_COLUMNS = 50
MIN_ROWS_PER_COLUMN = 10
MAX_HIDDEN_NODES = 12
MAX_PARAMETERS = 250  # larger models are searched too briefly to support a claim

# The prior. A weight, measured in noise standard deviations of its two nodes, follows Student's t.
EDGE_PENALTY = 1.25  # log prior odds against an edge
WEIGHT_DEGREES_OF_FREEDOM = 3.0
LOG_NOISE_SD = 4.0  # of the logarithm of a node's noise standard deviation
NOISE_CORRELATION_SD = 0.5  # of the correlation that an omitted confounder induces
OMITTED_CONFOUNDERS = 1.0  # expected number of a fitted model's edges that hide a common cause
MIN_ODDS_AGAINST_CONFOUNDER = 4.0  # for one edge, however few edges the model has
# An omitted edge may be too weak to select. Its weight is normal with mean 0, and its sd is the
# larger of a constant and a multiple of 1 / sqrt(rows), since few rows hide stronger edges.
OMITTED_EDGE_SD = 0.04
OMITTED_EDGE_STANDARD_ERRORS = 1.5
# In a model with measurement error, each column's error variance is log-normal, with a shared
# median that is itself log-normal.
MEDIAN_ERROR_VARIANCE = 0.1
LOG_ERROR_SHARED_SD = 1.0
LOG_ERROR_COLUMN_SD = 0.5
TRIAL_DISCREPANCY_SD = 0.01  # between a trial's slope and the linear model, beyond sampling error

# Fisher scoring. Gains and scores are differences of log posterior probability.
MAX_ITERATIONS = 20
SELECTION_TOLERANCE = 300.0  # edges change only while the predicted gain is below this
CONVERGENCE_TOLERANCE = 1.0  # fitting stops when no edge changes and the gain is below this
DAMPING = 5.0  # added to the diagonal of the information
MAX_UNDAMPED_STEP = 0.3  # Euclidean length, in the units of the parameters
MAX_HIDDEN_WEIGHT_STEP = 0.5
GAIN_BOUND_FACTOR = 4.0  # bound on the remaining gain, as a multiple of the best new edge's gain
MIN_SCORE_STATISTIC = 1.0  # an omitted edge with a smaller unadjusted chi-square is not tested

# The search over structures.
ORDER_SWEEPS = 20  # times that the order search moves each node
ORDER_TEMPERATURE = 1.0  # at which annealing starts, in edges
FORBIDDEN_EDGE_COST = 10.0  # in the order search, as a multiple of another edge's cost
CHAIN_COUNT = 6
EXTRA_MOVES = 6  # in a stage, each chain makes this many moves, and one more for each edge
REFERENCE_PARAMETERS = 90  # a model with more gets fewer moves and fewer stages
MIN_STAGE_GAIN = 2.0  # a stage that raises the best score by less has stalled
INITIAL_STAGES = (3, 10)  # the search ends after this many stalled stages, or this many in all
UPDATE_STAGES = (1, 4)  # the same, after an experiment
SEARCH_TEMPERATURE = 1.5  # a model that scores this much less is accepted with probability 1 / e
RESTART_SCORE_GAP = 10.0  # a chain this far behind may restart from a leading chain
MIN_ANCESTOR_Z_SCORE = 6.0  # of a trial's slope, above which the search fixes the pair's order
CONFOUNDER_PROPOSALS = 3  # hidden causes proposed by score test, per chain and stage
MIN_CONFOUNDER_LOG_BAYES_FACTOR = 3.0  # for such a proposal

# The ensemble and the decision rule.
MODEL_COUNT = 32  # models resampled by weight
DRAWS_PER_MODEL = 32
# Before any trial, the odds that all visited models are wrong are
# MISSPECIFICATION_ODDS * edges**2 / correlations.
MISSPECIFICATION_ODDS = 0.02
REFUTATION_RATE = 2.7  # the fall in their logarithm, once there is a measured slope for each edge
TEMPERATURE_PER_ODDS = 2.5  # scores are divided by 1 + this * those odds
ORDER_DRAWS = 100  # complete DAGs that supply the draws for that event
MIN_SUPPORT = 0.9  # share of draws that must lie within the margin of a claimed effect

# The summary graph and the check of linearity.
MIN_EDGE_SHARE = 0.2  # share of models that puts an edge in the graph
MIN_MARK_SHARE = 0.97  # share of models that replaces a circle by a tail or an arrowhead
MAX_CURVATURE_ROWS = 10_000
MAX_INTERACTION_COLUMNS = 6
