"""A run is bound from outside by a person's terms, and by those of the runs above it."""

from collections.abc import Sequence
from typing import NamedTuple

from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.model.run import Actor, Run
from safepark.settings import Settings
from safepark.text import mask

_THE_SETTINGS = Actor.model_construct(kind="person", name="the user", channel="config.toml")


class PersonsTerms(NamedTuple):
    person: Actor
    mandate: Sequence[str] = ()
    done_when: Sequence[str] = ()


def terms_in(settings: Settings) -> PersonsTerms:
    return PersonsTerms(_THE_SETTINGS, settings.mandate, settings.done_when)


def set_terms(draft: Draft, terms: PersonsTerms) -> None:
    """Terms are only ever added, so a run keeps those that the settings have dropped since."""
    run = draft.run
    standing = run.mandate if run.mandate_by == "person" else []
    mandate = [each for each in map(mask, terms.mandate) if each not in standing]
    done_when = [each for each in map(mask, terms.done_when) if each not in run.set_done_when]
    if mandate or done_when:
        draft.decide(events.TermsSet(mandate=mandate, done_when=done_when), terms.person)


def inherit(draft: Draft, ancestors: Sequence[Run]) -> None:
    """Their limits and denials come down. What a person has granted them does not."""
    run = draft.run
    for ancestor in ancestors:
        standing = {*run.added_limits, *(run.mandate if run.mandate_by != "agent" else ())}
        if not standing >= {*ancestor.mandate, *ancestor.added_limits}:
            draft.observe(
                events.TermsInherited(
                    run_id=ancestor.id,
                    mandate=ancestor.mandate,
                    mandate_by=ancestor.mandate_by,
                    limits=ancestor.added_limits,
                )
            )
        for denial in ancestor.denials:
            if denial.id not in run.requests:
                draft.observe(
                    events.DenialInherited(request=denial.model_copy(update={"of_run": denial.of_run or ancestor.id}))
                )
