"""A model of your own: a GRU over the shopper's newest items. See docs/own-model.md.

gputide train --local --set model.class=examples/own_model.py:GruModel
"""

from torch import Tensor, nn


class GruModel(nn.Module):
    history_length = 20

    def __init__(self, items: int, width: int = 64) -> None:
        super().__init__()
        self.embedding = nn.Embedding(items + 1, width, padding_idx=items)
        self.gru = nn.GRU(width, width, batch_first=True)
        self.output = nn.Linear(width, items)

    def forward(self, histories: Tensor) -> Tensor:
        """From item indices [batch, 20], oldest first, to a score for each item [batch, items]."""
        states, _ = self.gru(self.embedding(histories))
        # Padding is on the left, so the last state is always the newest item's.
        return self.output(states[:, -1])
