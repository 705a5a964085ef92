"""The log has a night's list masked, which also hides words that only look like secrets. Its agents need all of it."""

from pathlib import Path
from typing import NamedTuple

from safepark.core.model.night import Night
from safepark.home.files import read_hint, write_file
from safepark.text import mask


class _ListFile(NamedTuple):
    context: str
    titles: list[str]
    texts: list[str]


def _file(home: Path, night: Night) -> Path:
    return home / "lists" / f"{night.name}.json"


def masked(night: Night) -> Night:
    tasks = [
        each.model_copy(
            update={"title": mask(each.title), "text": mask(each.text), "heading": each.heading and mask(each.heading)}
        )
        for each in night.tasks
    ]
    return night.model_copy(update={"tasks": tasks, "context": mask(night.context)})


def save_list(home: Path, night: Night) -> None:
    titles, texts = [each.title for each in night.tasks], [each.text for each in night.tasks]
    write_file(_file(home, night), _ListFile(night.context, titles, texts)._asdict())


def as_written(home: Path, night: Night) -> Night:
    """Without its file, it stays masked."""
    saved = read_hint(_file(home, night), _ListFile)
    if saved is None:
        return night
    tasks = [
        each.model_copy(update={"title": title, "text": text})
        for each, title, text in zip(night.tasks, saved.titles, saved.texts, strict=False)
    ]
    return night.model_copy(update={"tasks": [*tasks, *night.tasks[len(tasks) :]], "context": saved.context})
