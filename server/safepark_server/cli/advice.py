"""The wording of `next` at a terminal. Advice that only an agent can follow is left out."""

from safepark.errors import Refusal
from safepark.remedies import RemedyName
from safepark_tools.advice import FOR_ANYONE

FOR_PEOPLE: dict[RemedyName, str] = {
    "await_the_decision": "Decide that with `safepark approve {request_id}`.",
    "choose_a_run": "Name one with --run.",
    "correct_the_argument": "Correct {argument}, and run this again. --help shows what the command takes.",
    "correct_the_gate": "Install what it needs, or correct the gate's command. `safepark doctor` tries it.",
    "correct_the_settings": "Correct that file, then run this again.",
    "give_an_objective": "Name a run with --run.",
    "install_a_sandbox": (
        "On Linux, install bubblewrap. Or let the gate run unconfined: put `sandbox = false`, and any `command` of "
        "your own, under [gates.tests] in config.toml."
    ),
    "name_a_gate": "Name one of those.",
    "read_the_run": "`safepark list` shows each run's state, and `safepark report RUN` how it got there.",
    "reseal_the_cited_artifact": "Seal that again with `safepark seal`, and cite the new seal.",
    "restore_the_instrument": "Put its files back as they were frozen.",
    "seal_it_again": "Put the files back, or seal them again with `safepark seal`.",
    "stop_working_on_it": "`safepark list` shows each run's state, and `safepark report RUN` what can be done with it.",
    "use_a_run_with_a_workspace": "Name a run that has one, with --run.",
    "let_the_writer_finish": "Let the writer finish, then seal it again.",
    "look_the_id_up": "`safepark list` shows the ids.",
    "mend_what_the_gate_reports": "Mend what it reports, then seal it again.",
    "name_the_test_command": 'Give a night or a proof --gate "COMMAND", or set `command` under [gates.tests].',
    "repeat_once_approved": "Then run this again.",
}


def for_people(refusal: Refusal) -> str:
    if refusal.remedy is None:
        return refusal.next
    return refusal.remedy.worded(FOR_ANYONE | FOR_PEOPLE)
