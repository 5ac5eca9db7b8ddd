"""`loadtest`."""

import asyncio
import os
import random
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gputide import text
from gputide.cli.common import Context
from gputide.errors import UsageError
from gputide.loadtest import shapes
from gputide.loadtest.errors import LoadTestError

if TYPE_CHECKING:
    from gputide.loadtest.report import Report

_NIGHT_SHARE = 0.1


def loadtest(
    context: Context,
    rate: Annotated[float, typer.Option(help="Requests a second; a day's peak.")],
    duration: Annotated[float, typer.Option(help="Seconds.")],
    url: Annotated[
        str | None, typer.Option(help="A gateway. [default: the running site's]")
    ] = None,
    shape: Annotated[Literal["constant", "day"], typer.Option(help="Of the rate.")] = "constant",
) -> None:
    """Send open-loop load, with latency counted from each request's intended time."""
    from gputide.loadtest.generator import LoadGenerator
    from gputide.loadtest.shoppers import browsing_bodies, discover_items
    from gputide.loadtest.target import Target

    if not rate > 0:
        raise UsageError(f"--rate {rate:g} would send nothing; give a rate above 0")
    try:
        if shape == "day":
            stages = shapes.shop_day(rate, rate * _NIGHT_SHARE, duration)
        else:
            stages = shapes.constant(rate, duration)
    except LoadTestError as error:
        raise UsageError(str(error)) from None
    target, threshold_ms = _target_and_threshold(context, url)
    key = os.getenv("GPUTIDE_API_KEY", "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError("GPUTIDE_API_KEY must hold one key, in ASCII characters")

    async def run() -> "Report":
        bodies = browsing_bodies(
            await discover_items(Target(target, api_key=key)), random.Random(0)
        )
        context.say(f"Sending load to {target} for {duration:g} s")
        async with LoadGenerator(
            target, bodies, threshold_ms=threshold_ms, api_key=key
        ) as generator:
            await generator.play(stages)
        return generator.report()

    report = asyncio.run(run())
    latency = (text.milliseconds(ms) for ms in (report.p50_ms, report.p99_ms, report.max_ms))
    rows = [
        ("Requests", f"{report.requests:,}, of which {report.failed:,} failed"),
        ("Rate", f"{report.offered_rps:.1f} req/s offered, {report.achieved_rps:.1f} achieved"),
        ("Latency", "median {}, p99 {}, worst {}".format(*latency)),
        ("SLO", f"{text.share(report.slo_attainment)} good within {threshold_ms:g} ms"),
        ("Sources", f"{text.tally(report.sources)}; {report.degraded:,} degraded"),
        ("Errors", text.tally(report.errors)),
    ]
    context.report(report, text.table(rows))
    if report.failed:
        raise typer.Exit(1)


def _target_and_threshold(context: Context, url: str | None) -> tuple[str, float]:
    threshold_ms = context.config.slo.threshold_ms
    if url:
        if not url.startswith(("http://", "https://")):
            raise UsageError(f"--url {url} is not an address; try http://{url}")
        return url, threshold_ms
    site = context.site().status()
    is_configured = "slo.threshold_ms" in context.configured
    return site.gateway_urls[0], threshold_ms if is_configured else site.slo.threshold_ms
