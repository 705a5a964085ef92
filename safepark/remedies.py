"""The ways on from a refusal. The engine decides which one applies; the tools and the command line word it."""

from collections.abc import Mapping
from typing import Literal, Self

RemedyName = Literal[
    "accept_the_decision",
    "answer_it",
    "approve_or_deny_it",
    "as_the_caller_put_it",
    "ask_a_person",
    "await_the_answer",
    "await_the_decision",
    "await_your_job_otherwise",
    "call_again",
    "cancel_some_waiters",
    "check_the_claimed_action",
    "check_the_disk",
    "choose_a_run",
    "cite_the_denial",
    "claim_before_acting",
    "claim_the_exact_action",
    "complete_the_park",
    "correct_the_argument",
    "correct_the_database",
    "correct_the_settings",
    "diagnose_the_blocker",
    "do_without_it",
    "finish_once_the_gate_has_run",
    "follow_up_later",
    "force_the_abort",
    "give_a_checkable_condition",
    "give_a_final_reason",
    "give_a_restart_condition",
    "give_a_resume_point",
    "give_an_objective",
    "give_an_unmet_condition",
    "give_real_reasons",
    "give_the_time_a_reason",
    "go_on_as_approved",
    "go_on_in_the_client",
    "go_on_with_the_answer",
    "go_on_without_an_answer",
    "go_on_working",
    "install_the_postgres_extra",
    "leave_it_parked",
    "leave_it_to_a_person",
    "leave_it_to_its_owner",
    "leave_it_to_its_token",
    "leave_it_to_the_resumer",
    "let_the_writer_finish",
    "list_the_runs",
    "look_at_it_again",
    "look_the_id_up",
    "mend_it_and_finish",
    "mend_what_the_gate_reports",
    "mind_their_note",
    "name_a_file_instead",
    "name_a_path_in_the_workspace",
    "name_each_capability",
    "name_some_content",
    "name_the_request",
    "name_the_workspace_here",
    "name_your_attempt",
    "or_cite_the_denial",
    "or_give_a_gate_command",
    "or_park_with_every_step",
    "or_start_a_run",
    "park_now",
    "park_only_your_own_run",
    "park_or_abort_it",
    "park_to_save_work",
    "put_the_files_back",
    "put_the_steps_in_order",
    "read_the_new_park_record",
    "read_the_run",
    "really_weigh_replan",
    "rebuild_the_state",
    "release_it_instead",
    "rely_on_the_log",
    "repeat_once_approved",
    "repeat_shortly",
    "report_the_restart_limit",
    "reseal_the_cited_artifact",
    "restore_or_rename_the_instrument",
    "restore_the_instrument",
    "restore_the_key",
    "restore_the_store",
    "resume_it_by_name",
    "resume_it_first",
    "resume_once_met",
    "revoke_only_an_approval",
    "say_what_the_route_avoids",
    "seal_it_again",
    "start_another_run",
    "stay_within_the_roots",
    "stop_working_on_it",
    "take_the_viable_route",
    "try_again_once_mended",
    "upgrade",
    "use_a_run_with_a_workspace",
    "use_the_tools_instead",
    "use_the_workspaces_host",
    "wait_for_a_child_that_exists",
    "wait_for_each_request",
    "wait_for_the_answers",
    "wait_or_resume",
    "weigh_reauthorize",
    "weigh_replan",
    "weigh_reroute",
]


class Remedy:
    """A way on by its name, with the facts that its wording needs."""

    def __init__(self, name: RemedyName, **facts: object) -> None:
        self.parts: list[tuple[RemedyName, dict[str, object]]] = [(name, facts)]

    def then(self, other: "Remedy | str | None") -> Self:
        if isinstance(other, Remedy):
            self.parts += other.parts
        elif other:
            self.parts.append(("as_the_caller_put_it", {"text": other}))
        return self

    def worded(self, wording: Mapping[RemedyName, str]) -> str:
        """A part that the wording lacks is left out, as meaning nothing to that reader."""
        return " ".join(wording[name].format(**facts) for name, facts in self.parts if name in wording)
