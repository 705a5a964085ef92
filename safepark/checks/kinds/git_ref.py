import asyncio
import os
import re
from urllib.parse import urlsplit

from safepark.checks.kind import Context, Kind, target_of
from safepark.checks.permits import permit_host
from safepark.core.model.conditions import Condition, Observation, Pinned
from safepark.errors import Refusal, invalid
from safepark.host.files.git import Git, git_environment
from safepark.host.processes.commands import run_bounded
from safepark.text import mask


class _NoAnswer(Exception):
    pass


class GitRef(Kind):
    fields = ("target", "remote")
    reading = "The ref is looked up, and nothing is fetched. Met when it points elsewhere than at registration."

    async def pin(self, spec: Condition, context: Context) -> Pinned:
        ref = target_of(spec, "a ref")
        if not re.fullmatch(r"[\w@][^\s~^:?*\[\\]*", ref):
            raise invalid("target", f"{ref[:80]!r} is not the name of a ref")
        if spec.remote and (spec.remote.startswith("-") or mask(spec.remote) != spec.remote):
            raise invalid("remote", "it must be a remote's name, or a URL without credentials")
        spec = spec.model_copy(update={"target": ref})
        try:
            return Pinned(spec=spec, baseline=await _look_up(spec, context))
        except _NoAnswer as error:
            raise invalid(
                "remote" if spec.remote else "target", f"the ref cannot be read: {mask(str(error))}"
            ) from None

    async def probe(self, pinned: Pinned, context: Context) -> Observation:
        try:
            commit = await _look_up(pinned.spec, context)
        except _NoAnswer as error:
            return context.could_not_look(str(error))
        before, now = pinned.baseline[:12] or "nothing", commit[:12] or "nothing"
        if commit == pinned.baseline:
            return context.saw("pending", f"{pinned.target} still points at {now}")
        return context.saw("met", f"{pinned.target} moved from {before} to {now}")


async def _look_up(spec: Condition, context: Context) -> str:
    """The ref's commit, or "" if there is no such ref."""
    workspace, ref = context.run.workspace, spec.target or ""
    git = await asyncio.to_thread(Git.containing, workspace) if workspace else None
    if not spec.remote:
        if git is None:
            raise _NoAnswer("the workspace is not in a git repository")
        return await asyncio.to_thread(git.resolve, ref) or ""
    configured = None
    if git:
        configured = await asyncio.to_thread(git.text, "config", "--get", f"remote.{spec.remote}.url")
    url = await _permitted(configured or spec.remote, context)
    # Outside the repository, whose own configuration could name any program as its ssh or credential helper.
    ended = await run_bounded(
        ["git", "-c", "http.followRedirects=false", "ls-remote", "--", url, ref],
        context.engine.home,
        15,
        env=git_environment() | {"GIT_DIR": os.devnull, "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"},
    )
    if ended.code != 0:
        raise _NoAnswer(f"git ls-remote {ended.problem or 'failed'}: {ended.output.strip()[-300:]}")
    refs = {name: commit for commit, name in re.findall(r"(?m)^([0-9a-f]{40,64})\t(\S+)$", ended.output)}
    return next(
        (refs[name] for name in (ref, f"refs/{ref}", f"refs/tags/{ref}", f"refs/heads/{ref}") if name in refs), ""
    )


async def _permitted(url: str, context: Context) -> str:
    scp_like = re.fullmatch(r"(?:[\w.-]+@)?(\w[\w.-]*):(?![/:]).*|(?:[\w.-]+@)?(\w[\w.-]*):/(?!/).*", url)
    try:
        if scp_like:
            await permit_host(context.engine, context.run, scp_like[1] or scp_like[2], None)
        elif ":" not in url or url.startswith("file://"):
            return context.path(url.removeprefix("file://"))
        elif re.fullmatch(r"\w+://(?:[^@/\\?#\s]+@)?[\w.:\[\]-]+(?:/.*)?", url) and urlsplit(url).hostname:
            await permit_host(context.engine, context.run, urlsplit(url).hostname or "", urlsplit(url).port)
        else:
            raise _NoAnswer("the remote's address is neither a path nor a plain URL")
    except (ValueError, Refusal) as error:
        raise _NoAnswer(str(error)) from None
    return url


KIND = GitRef()
