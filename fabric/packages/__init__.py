"""Builds and caches the virtual environments that hold jobs' own packages.

The agent's `builds` starts the `builder` program, which runs pip as the job's user and keeps the
`cache`. `messages` has what they, the controller and the command line share.
"""
