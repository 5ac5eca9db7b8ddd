"""Metrics, with their types and labels."""

import re
from unittest import mock

from prometheus_client.core import Metric

from tests.promises.source import source_files


def lines(site):
    servers = {"gateway": site.gateway.http.request, "controller": site.call}
    shown = set()
    for server, call in servers.items():
        for family in _families(call):
            name = family.name + "_total" * (family.type == "counter")
            # A family may name its labels before it has a sample.
            if family.samples or hasattr(family, "_labelnames"):
                shown |= {family.name, name}
                labels = {label for sample in family.samples for label in sample.labels}
                labels = labels.union(getattr(family, "_labelnames", ())) - {"le"}
                yield f"metric {server} {name}: {family.type}"
                yield from (f"metric {server} {name} {label}" for label in labels)
    if unseen := _named_in_the_code() - shown:
        raise LookupError(f"{sorted(unseen)} have no sample; make that happen in `busy_site`")


def _families(call):
    """Those of a real scrape, as objects: its text lacks the labels of an empty one."""
    with mock.patch.object(Metric, "__init__", autospec=True, side_effect=Metric.__init__) as made:
        page = call("GET", "/metrics").raise_for_status().text
    families = (each.args[0] for each in made.call_args_list)
    return [each for each in families if re.search(rf"# TYPE {each.name}(_total|_info)? ", page)]


def _named_in_the_code():
    """A metric that appears only after some event must not escape the pin for that."""
    exporters = (text for text in source_files().values() if "from prometheus_client" in text)
    return set(re.findall(r'"(gputide_\w+)"', "".join(exporters)))
