"""A shop's day, pressed into --run-time, with --users at its peak.

locust -f shopper.py,day.py --host http://127.0.0.1:8000 --headless --users 200 --run-time 10m
"""

from itertools import pairwise

from locust import LoadTestShape

# The share of the day gone, and the share of the peak's shoppers then; straight lines between.
CORNERS = [(0.0, 0.1), (0.2, 1.0), (0.45, 1.0), (0.65, 0.1), (1.0, 0.1)]
DEFAULT_USERS = 100
DEFAULT_DAY_S = 600


class Day(LoadTestShape):
    use_common_options = True

    def tick(self) -> tuple[int, float] | None:
        options = self.runner.environment.parsed_options if self.runner else None
        peak = (options and options.num_users) or DEFAULT_USERS
        elapsed_s = self.get_run_time()  # type: ignore[no-untyped-call]
        gone = elapsed_s / ((options and options.run_time) or DEFAULT_DAY_S)
        for (start, first), (end, last) in pairwise(CORNERS):
            if gone < end:
                share = first + (last - first) * (gone - start) / (end - start)
                return max(round(share * peak), 1), peak
        return None
