"""The controller: observe, decide, journal, act. It runs outside Ray, and imports none of it."""
