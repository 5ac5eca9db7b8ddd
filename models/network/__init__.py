"""The neural network that scores every item for a history."""
