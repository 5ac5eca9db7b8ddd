from dataclasses import dataclass
@dataclass(frozen=True)
class Trace:
    start_s: float
    step_s: float
    counts: list[float]
    @property
    def duration_s(self): return self.step_s*len(self.counts)
