"""The MCP tools: thin, one module each. They name their arguments and call the engine."""

from typing import Any

from safepark_tools import (
    ask_person,
    cancel_waiter,
    claim_action,
    evaluate_recovery,
    finish_run,
    freeze_instrument,
    list_runs,
    park_run,
    record_progress,
    register_waiter,
    request_approval,
    resume_run,
    seal_artifact,
    start_run,
    verify_seal,
    wait_for_run,
    withdraw_request,
)
from safepark_tools.tool import Tool

TOOLS: dict[str, Tool[Any]] = {
    module.TOOL.name: module.TOOL
    for module in (
        park_run,
        register_waiter,
        seal_artifact,
        resume_run,
        start_run,
        record_progress,
        evaluate_recovery,
        request_approval,
        claim_action,
        freeze_instrument,
        verify_seal,
        wait_for_run,
        cancel_waiter,
        finish_run,
        list_runs,
        ask_person,
        withdraw_request,
    )
}
