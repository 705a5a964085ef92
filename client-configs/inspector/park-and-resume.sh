#!/bin/sh
# Parks a run and resumes it through MCP Inspector, in a scratch folder. Inspector starts a new server for each call.
# Needs `safepark` on PATH and Node 22 or newer.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export SAFEPARK_HOME="$scratch/home"
mkdir "$scratch/project"
cd "$scratch/project"

call() {
    tool=$1
    shift
    echo "== $tool"
    ${INSPECTOR:-npx --yes @modelcontextprotocol/inspector} --cli safepark serve -e "SAFEPARK_HOME=$SAFEPARK_HOME" \
        --method tools/call --tool-name "$tool" --tool-arg run_id=tour "$@"
}

call start_run objective="Migrate the billing tables"
call park_run \
    blocker='{"cause": "environment", "summary": "staging is down"}' \
    recovery='[
        {"path": "replan", "outcome": "exhausted", "reason": "only staging will do", "considered": ["a local copy"]},
        {"path": "reauthorize", "outcome": "not_applicable", "reason": "no permission is missing"},
        {"path": "reroute", "outcome": "exhausted", "reason": "there is one way in", "considered": ["psql"]}]' \
    account='{"observed": ["psql: connection refused"]}' \
    restart='{"when": [{"kind": "signal", "target": "staging-up"}], "resume_at": "run the migration"}'
safepark signal tour staging-up
call resume_run
# This server did not open attempt 2, so the call must name it.
call finish_run attempt=2 outcome=succeeded summary="Migrated"
