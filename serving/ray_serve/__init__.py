"""Hosts gateways and rankers on Ray Serve. The rest of `serving` knows nothing of Ray."""
