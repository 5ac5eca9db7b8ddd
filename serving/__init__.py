"""The request path: gateway, batching, rankers and SLO measurement."""
