"""`safepark report`."""

from typing import Annotated

import typer

from safepark.clock import parse_since
from safepark.core.model.run import Run
from safepark.engine import Engine
from safepark.errors import invalid
from safepark.loop.monitor import notice_gone_agents
from safepark.records import report_text
from safepark.records.pull_request import pull_request_of
from safepark.records.report import Report, changes_of, overview_of, report_of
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
    markdown: Annotated[bool, typer.Option("--markdown", help="Print it as a pull request.")] = False,
    as_json: AsJson = False,
) -> None:
    """Tell what happened in a run or a night, or give a line for each run of the last day."""
    if markdown and as_json:
        raise invalid("--markdown", "give it or --json, and not both")
    await notice_gone_agents(engine)
    if run_id is None:
        overview = await overview_of(engine, parse_since(since, engine.clock.now(), "--since") if since else None)
        if as_json:
            print_json(overview.model_dump(mode="json", exclude={"nights"}))
            return
        title, opening = f"Since {report_text.local(overview.since)}", report_text.overview_headline(overview)
        print_report(title, opening, report_text.overview_sections(overview), markdown)
        for night in reversed(overview.nights):
            print()
            _print(night, markdown)
        return
    if since:
        raise invalid("--since", "it chooses among runs, so it does not go with RUN")
    run = await engine.log.load(await engine.log.expand("run", run_id))
    report = await report_of(engine, run, (await changes_of(engine, run))[0])
    if as_json:
        told = report.model_dump(mode="json", exclude={"decisions": {"__all__": {"key", "blocker_key"}}})
        morning = told.pop("morning")
        print_json(told | (morning or {}))
    elif markdown:
        print(pull_request_of(run, report), end="")
    else:
        _print(report)


async def print_morning(engine: Engine, night: Run) -> None:
    _print(await report_of(engine, night, None))


def _print(report: Report, markdown: bool = False) -> None:
    print_report(clip(report.objective, 300), report_text.headline(report), report_text.sections_of(report), markdown)
