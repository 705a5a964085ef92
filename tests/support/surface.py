"""Python names and their parameters, in the form in which a release pins them."""

import inspect


def parameters(thing):
    """`name`, `name=` with a default, `:name` if it is keyword-only, and `*` or `**`. None for a plain value."""
    if not (inspect.isclass(thing) or inspect.isfunction(thing) or inspect.ismethod(thing)):
        return None
    if hasattr(thing, "model_rebuild"):
        thing.model_rebuild()  # a model has no signature until it is built
    try:
        signature = inspect.signature(thing)
    except ValueError:
        return None
    words = []
    for each in signature.parameters.values():
        word = ":" * (each.kind == each.KEYWORD_ONLY) + each.name + "=" * (each.default is not each.empty)
        words.append({each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**", each.POSITIONAL_ONLY: "_"}.get(each.kind, word))
    return " ".join(words)


def describe(name, thing):
    described = {name: parameters(thing)}
    if inspect.isclass(thing) and thing.__module__.startswith("safepark"):
        for member in vars(thing):
            if not member.startswith(("_", "model_")):
                described[f"{name}.{member}"] = parameters(getattr(thing, member))
    return described


def accepts(old, new):
    """Whether every call that fitted the old parameters fits the new."""
    if old is None or new is None:
        return old is None
    before, after = old.split(), new.split()
    by_position = [[word.rstrip("=") for word in words if word[0] not in ":*"] for words in (before, after)]
    names = [{word.strip(":=") for word in words} for words in (before, after)]
    required = [{word.strip(":") for word in words if word[-1] not in "=*"} for words in (before, after)]
    in_place = by_position[0] == by_position[1][: len(by_position[0])]
    return in_place and (names[0] <= names[1] or "**" in after) and required[1] <= required[0]
