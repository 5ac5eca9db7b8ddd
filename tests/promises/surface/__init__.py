"""Gathers the public surface from the code, as the lines that surface.txt pins."""

from tests.promises.surface import commands, metrics, outputs, python_api, routes, settings
from tests.promises.surface.site import busy_site


def gather(folder):
    """`folder` is empty, and is for the site that is asked."""
    with busy_site(folder) as site:
        return {
            *commands.lines(),
            *settings.config_lines(),
            *settings.environment_lines(),
            *settings.job_lines(site),
            *python_api.lines(),
            *outputs.lines(site),
            # These two also look at what the commands have just done.
            *routes.lines(site),
            *metrics.lines(site),
        }
