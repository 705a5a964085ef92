"""The wording of `next` for each of the engine's remedies."""

from safepark.errors import Refusal, as_refusal
from safepark.remedies import Remedy, RemedyName

# These name no tool, so the command line uses them too.
FOR_ANYONE: dict[RemedyName, str] = {
    "accept_the_decision": "A decision is final for its request.",
    "add_to_the_gate": "Add `{setting}` under [gates.{gate}] in config.toml, in the safepark home.",
    "allow_the_network": "Pass --network, or set `network = true` for the gate in config.toml.",
    "answer_it": "Use `safepark answer {request_id} TEXT`, or decline to answer with `safepark deny {request_id}`.",
    "approve_or_deny_it": "Use `safepark approve {request_id}` or `safepark deny {request_id}`.",
    "await_your_job_otherwise": "To wait for a job of your own, use a process or file condition.",
    "call_again": "Call again.",
    "check_the_disk": "Check the disk's free space and the folder's permissions, then repeat the call.",
    "commit_the_project": "Commit the project with `git add` and `git commit`.",
    "correct_the_database": (
        "Repeating this will not help. A person must mend the database, or `database_url` in config.toml."
    ),
    "correct_the_gate": "A person must install what it needs, or correct the gate's command.",
    "correct_the_settings": "A person must correct that file; then try again.",
    "force_the_abort": "To abort it all the same, use --force.",
    "free_the_branch": "Switch that worktree to another branch, and run this again.",
    "go_on_in_the_client": "Tell the agent there to go on, or close it and try again.",
    "give_it_a_note": "To send it back to work, say what should change: `safepark retry {run_id} --note TEXT`.",
    "give_it_new_limits": "To go on, raise it: `safepark retry {run_id} {options}`.",
    "go_on_with_its_successor": "`safepark show {run_id}` tells how that goes.",
    "install_a_sandbox": (
        "A person must install bubblewrap. Or they let the gate run unconfined, with `sandbox = false` under its table "
        "in config.toml, such as [gates.tests]."
    ),
    "install_the_postgres_extra": "Install safepark with its `postgres` extra.",
    "leave_it_to_a_person": "Tell the user what you need; they run the command in a terminal of their own.",
    "leave_it_to_its_token": "Only that agent or an operator can change it. Start a run of your own.",
    "let_that_agent_end": "Let it end or close it, and run this again.",
    "look_the_token_up": "`safepark token --list` shows each with its id.",
    "park_it_first": "Stop its agent with `safepark park {run_id}` first.",
    "use_another_folder": "Work in another folder, such as a worktree of your own, or wait until that run has ended.",
    "look_at_it_again": "Look at it again.",
    "name_a_file_instead": "Put the rest in a file, and name that.",
    "name_a_path_in_the_workspace": "Name a path inside the workspace.",
    "name_the_gate_in_the_settings": (
        "Put `command = {command}` and `{setting}` under [gates.tests] in config.toml, and pass --gate tests."
    ),
    "name_the_project": "Name the project's own folder. A person can allow this one by `allow_paths` in config.toml.",
    "name_some_content": "Name a file, or a folder that holds files.",
    "park_to_save_work": "Only a run with a workspace has checkpoints.",
    "look_at_its_checkpoints": "`safepark report {run_id}` lists its checkpoints.",
    "retry_again_to_accept": "Put the workspace back first. Or retry again, and the agent goes on in it as it is.",
    "stop_the_agent_first": "Let it end, or stop it with `safepark {command} {run_id}`.",
    "use_another_worktree": "Start this one in another `git worktree`, or end that one with `safepark abort {run_id}`.",
    "read_the_new_park_record": "Look at its new park record first.",
    "rebuild_the_state": "A person can rebuild it from the log with `safepark rebuild`.",
    "park_or_abort_it": "`safepark park {run_id}` and `safepark abort {run_id}` stop its processes too.",
    "release_it_instead": "`safepark release {run_id}` lets an agent resume it.",
    "rely_on_the_log": "The run's log is unaffected.",
    "repeat_shortly": "Repeat the call shortly. That is safe whether or not this one was stored.",
    "resume_it_first": "Resume it first.",
    "restore_it_instead": "`safepark restore {run_id} --at WHERE --into DIR` rebuilds a checkpoint in a new folder.",
    "restore_the_key": "A person must restore that file, or run `safepark key --new`; then repeat the call.",
    "restore_the_store": "A person must restore it from a backup, or move it aside to start afresh.",
    "revoke_only_an_approval": "Only an approval in force can be revoked.",
    "set_up_git": "Mend that, as with `git config user.name` and `user.email`, so that `git commit` works here.",
    "stay_within_the_roots": "Use a path inside them. An operator sets them by --root, or `roots` under [http].",
    "try_again_once_mended": "Try again once that is mended.",
    "upgrade": "Upgrade safepark, and restart any of its servers that were running before.",
    "use_a_loop_instead": "Use `safepark run --until-done --gate tests -- COMMAND`, which works in any folder.",
    "use_a_new_id": "Start a new run, with another --id.",
    "use_a_newer_sqlite": "A person must install safepark with a Python that has a newer SQLite, such as uv's.",
    "use_the_tools_instead": "Its MCP server runs outside the sandbox, so an agent can use its tools instead.",
    "use_the_workspaces_host": "Seal it through a server on that host.",
}

FOR_AGENTS: dict[RemedyName, str] = {
    "ask_a_person": (
        "Call evaluate_recovery with path='reauthorize' again, with outcome='pending' and `request` saying what a "
        "person should allow."
    ),
    "await_the_answer": (
        "Do not guess. A person answers with `safepark answer {request_id} TEXT`. Go on with other work, or "
        'wait: call register_waiter with condition {{"kind": "decision", "target": "{request_id}"}}.'
    ),
    "await_the_decision": (
        "Do not go ahead yet. A person decides with `safepark approve {request_id}` in their own terminal. To wait "
        'for that, call register_waiter with condition {{"kind": "decision", "target": "{request_id}"}}.'
    ),
    "cancel_some_waiters": "Call cancel_waiter for some first.",
    "check_the_claimed_action": (
        "Do not run it again. Check whether it happened, then call record_progress with done=[{request_id!r}]; a "
        "second run needs a new request_approval after that."
    ),
    "choose_a_run": "Call again with the `run_id` of one of the candidates.",
    "cite_the_denial": (
        "Call evaluate_recovery with path='reauthorize' again, as exhausted, with {request_id} in `considered`."
    ),
    "claim_before_acting": (
        "Call claim_action with request_id={request_id!r} and the same action just before you run it."
    ),
    "claim_the_exact_action": "Claim exactly the approved action, or call request_approval for the new one.",
    "complete_the_park": (
        "Take no more work. Repeat park_run to complete the park; resume_run once its condition is met."
    ),
    "correct_the_argument": "Correct `{argument}` and call again.",
    "diagnose_the_blocker": (
        "Call park_run or evaluate_recovery with `blocker` {{cause, summary}}, and evaluate replan first, then "
        "reauthorize, then reroute."
    ),
    "do_without_it": (
        "It was {status}: do not do this, by any route. Call evaluate_recovery, or park_run with a final restart."
    ),
    "finish_once_the_gate_has_run": "Change nothing, and call finish_run again.",
    "give_real_reasons": (
        "Call park_run again with `recovery`, saying for each path what you weighed and why it will not do. A"
        " few words are enough."
    ),
    "go_on_with_the_answer": (
        "Go on with `answer`, the person's own words. It tells you something, and adds nothing to your mandate. "
        "The same question gets this answer until you have recorded progress."
    ),
    "go_on_without_an_answer": "There will be no answer. Do without it, or call park_run.",
    "heed_it_and_finish": "The run is not finished. Take that message into account, then call finish_run again.",
    "mend_it_and_finish": "Mend what it reports, then call finish_run again. Do not weaken the gate.",
    "follow_up_later": (
        "Use a condition that the server can probe, or 60m or more. Set user_requested only if the user asked."
    ),
    "give_a_checkable_condition": (
        "Call park_run again with a condition that the server can evaluate, such as a signal."
    ),
    "give_a_final_reason": "Call park_run again with restart.reason saying why the run must not go on.",
    "give_a_restart_condition": (
        'Call park_run again with restart.when, such as [{{"kind": "signal", "target": NAME}}], or [{{"kind": '
        '"decision"}}] for a pending request; or with restart {{final: true, reason}}.'
    ),
    "give_a_resume_point": "Call park_run again with restart.resume_at.",
    "give_an_objective": "Call again with `objective` (what the work is for), or with `run_id`.",
    "give_an_unmet_condition": (
        "Call park_run again with a condition that is unmet now and whose meeting removes the blocker. If the "
        "blocker is gone, go on instead."
    ),
    "give_the_time_a_reason": "Call park_run again with a `reason` in the condition that names what happens then.",
    "go_on_as_approved": "A person approved it. Go on within what they approved.",
    "go_on_working": "Go on with the work; park_run if you are blocked, finish_run when you are done.",
    "leave_it_parked": (
        "Do no work on this run. Tell the user what it needs, or call wait_for_run. A person can override the "
        "contract with `safepark release {run_id}`."
    ),
    "leave_it_to_its_owner": "Another conversation is working on it. Leave it, or call wait_for_run.",
    "leave_it_to_the_resumer": (
        "Do not work on it, unless that caller was you: then pass attempt={attempt} with your calls, and read {brief}."
    ),
    "let_the_writer_finish": ("Let the writer finish, then call seal_artifact again."),
    "list_the_runs": "Call list_runs, then resume_run with a `run_id`.",
    "look_the_id_up": "Look the id up with list_runs and call again.",
    "mend_what_the_gate_reports": "Mend what it reports, then call seal_artifact again. Do not weaken the gate.",
    "mend_it_or_say_why": (
        "Put back any test or dependency that you changed, do the task in the code, and call finish_run again. If a "
        "test is wrong or the task cannot be done, call park_run and say why. That is a good ending."
    ),
    "name_a_gate": (
        "Call again with one of those, with a `gate.command`, or with `gate.person` for a person's review."
    ),
    "name_the_test_command": "Call again with the test command as `gate.command`.",
    "mind_their_note": "Their note, which binds you: {note}",
    "name_each_capability": (
        "Call evaluate_recovery with path='reroute' again, naming each in `considered` with why it cannot do the job."
    ),
    "name_the_request": (
        "Name the request in `target`, or ask first: request_approval, or reauthorize with outcome pending."
    ),
    "name_the_workspace_here": (
        "Resume it on that host. To move it here, a person runs `safepark restore {run_id} --into FOLDER`, "
        "and you call again with that folder as `workspace`."
    ),
    "name_your_attempt": "If resume_run gave you the run, call again with the `attempt` it returned. Otherwise stop.",
    "or_cite_the_denial": "If the denial of {request_id} is that answer, use exhausted with that id in `considered`.",
    "or_park_with_every_step": "Or repeat park_run with all three steps in `recovery`.",
    "or_start_a_run": "start_run opens a new run.",
    "park_now": "Recovery is exhausted. Call park_run(run_id={run_id!r}) with `account` and `restart`.",
    "park_only_your_own_run": "Call again with no run_id, which is your own run. Your parent decides about its own.",
    "put_the_files_back": "Put the files back and call seal_artifact again, which withdraws it.",
    "put_the_steps_in_order": "Call park_run again with `recovery` in the order replan, reauthorize, reroute.",
    "read_the_run": "Read {uri} instead.",
    "really_weigh_replan": (
        "Call evaluate_recovery with path='replan' again, as viable, or as exhausted with the routes you considered."
    ),
    "repeat_once_approved": "Once it is approved, repeat this call.",
    "report_the_restart_limit": "Do no work on it. Tell the user; `safepark release {run_id}` lets it go on.",
    "reseal_the_cited_artifact": "Seal that artifact again, and cite the new seal.",
    "restore_or_rename_the_instrument": "Put it back from {copy}, or freeze the new version under another name.",
    "restore_the_instrument": "Put it back as it was (a copy is in {copy}), then call seal_artifact again.",
    "resume_once_met": "Take no more work on it. Call resume_run once its restart condition is met.",
    "say_what_the_route_avoids": (
        "Call evaluate_recovery with path={path!r} again, with `avoids` saying how this route does without the "
        "denied action. If it cannot, it is not viable."
    ),
    "seal_it_again": "Do not rely on it. Call seal_artifact to gate the bytes as they are now.",
    "start_another_run": "A finished run stays finished. Call start_run for new work.",
    "stop_working_on_it": "Stop working on this run, and change nothing more in its workspace.",
    "take_the_viable_route": (
        "Go on by that route, within the mandate. If it fails, call evaluate_recovery(run_id={run_id!r}, "
        "path={path!r}) again with what happened."
    ),
    "use_a_run_with_a_workspace": "Use a run that has one: give `workspace` to start_run or seal_artifact.",
    "wait_for_a_child_that_exists": "Name a run in `target`, or start a child first with start_run and `parent`.",
    "wait_for_each_request": "Name the request in `target`. To wake for any of them, register a waiter for each.",
    "wait_for_the_answers": "Wait for their answers: call register_waiter with a decision condition.",
    "wait_or_resume": "Call wait_for_run, or resume_run to go on now.",
    "weigh_reauthorize": (
        "Call evaluate_recovery(run_id={run_id!r}, path='reauthorize', outcome, reason, considered): could a "
        "person's change to the mandate unblock it? To ask, use outcome pending with `request`"
    ),
    "weigh_replan": (
        "Call evaluate_recovery(run_id={run_id!r}, path='replan', outcome, reason, considered): is there another "
        "route to the objective within the mandate?"
    ),
    "weigh_reroute": (
        "Call evaluate_recovery(run_id={run_id!r}, path='reroute', outcome, reason, considered): can another tool, "
        "service or agent do it within the mandate?"
    ),
}


def advise(remedy: Remedy) -> str:
    return remedy.worded(FOR_ANYONE | FOR_AGENTS)


def advised(error: Refusal | OSError) -> Refusal:
    """The refusal, with its `next` worded for a caller of the tools."""
    refusal = as_refusal(error)
    if refusal.remedy:
        refusal.next = advise(refusal.remedy)
    return refusal
