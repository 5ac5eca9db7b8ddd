"""`simulate`: replays traffic through lending policies, on a model of the pool.

Begin with `comparison`, which plays each of the `policies` through `replay`, on a `site`.
"""
