"""How popularity fades. It needs no torch, since the controller counts with it too."""

import math

POPULAR_HALF_LIFE_DAYS = 7
HALF_LIVES_DAYS = (POPULAR_HALF_LIFE_DAYS, 30, math.inf)
# For logs whose times say little, such as plain sequences: a half-life in later events.
HALF_LIFE_SHARE = 0.05
# One count for each of those half-lives, and a count of repeats.
ITEM_COUNTS = len(HALF_LIVES_DAYS) + 2
