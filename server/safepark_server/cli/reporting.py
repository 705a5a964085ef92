"""`safepark report`."""

from typing import Annotated

import typer

from safepark.clock import parse_since
from safepark.engine import Engine
from safepark.errors import invalid
from safepark.loop.monitor import notice_gone_agents
from safepark.records import report_text
from safepark.records.report import changes_of, night_report, report_of
from safepark.text import clip
from safepark_server.cli.common import AsJson, Since, complete_run, with_engine
from safepark_server.cli.output import print_json, print_report


@with_engine
async def report_command(
    engine: Engine,
    run_id: Annotated[
        str | None,
        typer.Argument(metavar="RUN", help="Default: all runs of the last day.", autocompletion=complete_run),
    ] = None,
    since: Since = None,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print Markdown that is fit for a pull request.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Tell what happened in a run, or give a line for each run of the night."""
    if markdown and as_json:
        raise invalid("--markdown", "give it or --json, and not both")
    await notice_gone_agents(engine)
    if run_id is None:
        night = await night_report(engine, parse_since(since, engine.clock.now(), "--since") if since else None)
        if as_json:
            print_json(night.model_dump(mode="json"))
            return
        title = f"Since {report_text.local(night.since)}"
        print_report(title, report_text.night_headline(night), report_text.night_sections(night), markdown)
        return
    if since:
        raise invalid("--since", "it chooses among runs, so it does not go with RUN")
    run = await engine.log.load(await engine.log.expand("run", run_id))
    changes, _ = await changes_of(engine, run)
    report = await report_of(engine, run, changes)
    if as_json:
        print_json(report.model_dump(mode="json", exclude={"decisions": {"__all__": {"key", "blocker_key"}}}))
    else:
        print_report(
            clip(report.objective, 300), report_text.headline(report), report_text.sections_of(report), markdown
        )
