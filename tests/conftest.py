pytest_plugins = ["tests.controller.fixtures", "tests.models.stores", "tests.serving.fixtures"]
