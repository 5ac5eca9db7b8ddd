"""From stored events to a scored, registered and perhaps promoted model."""
