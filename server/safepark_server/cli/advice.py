"""The wording of `next` at a terminal. Advice that only an agent can follow is left out."""

from safepark.errors import Refusal
from safepark.remedies import RemedyName
from safepark_tools.advice import FOR_ANYONE

FOR_PEOPLE: dict[RemedyName, str] = {
    "await_the_decision": "Decide that with `safepark approve {request_id}`.",
    "choose_a_run": "Name one with --run.",
    "let_the_writer_finish": "Let the writer finish, then seal it again.",
    "look_the_id_up": "`safepark list` shows the ids.",
    "mend_what_the_gate_reports": "Mend what it reports, then seal it again.",
    "name_the_test_command": 'Give the command, as in --gate "COMMAND".',
    "repeat_once_approved": "Then run this again.",
}


def for_people(refusal: Refusal) -> str:
    if refusal.remedy is None:
        return refusal.next
    return refusal.remedy.worded(FOR_ANYONE | FOR_PEOPLE)
