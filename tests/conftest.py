pytest_plugins = ["tests.models.stores", "tests.serving.fixtures"]
