"""Gets a host ready for jobs, with verified copies of their data on its fastest disk.

The agent's `stager` starts the `copier` program. `copies` has what both, and the controller, share.
"""
