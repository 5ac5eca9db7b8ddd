"""Events, the recommender network, its training and the registry of versions."""
