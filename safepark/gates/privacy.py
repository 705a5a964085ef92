"""This module says what a gate must not get: stores of credentials, personal files, and secrets in the environment."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from safepark.core.model.proof import Gate
from safepark.host.paths import is_inside, overlap
from safepark.text import mask

_IN_THE_HOME = """
    .ssh .gnupg .aws .azure .kube .docker .oci .netrc .git-credentials .pgpass .my.cnf .npmrc .yarnrc .yarnrc.yml
    .pypirc .vault-token .terraform.d .terraformrc .password-store .pki .s3cfg .boto .env .envrc .cargo/credentials
    .cargo/credentials.toml .gem/credentials .m2/settings.xml .gradle/gradle.properties .composer/auth.json
    .bash_history .zsh_history .python_history .psql_history .mozilla .thunderbird .cache/huggingface/token
    .cache/huggingface/stored_tokens .local/share/keyrings .local/share/opencode .claude .claude.json .codex .gemini
    .copilot .cursor .cline .safepark Library/Keychains Library/Cookies Library/Safari Library/Mail Library/Messages
    .profile .bashrc .bash_profile .zshrc .zshenv .zprofile .local/share/fish .local/share/uv/credentials
    .local/share/gem/credentials .sbt/.credentials .ivy2/.credentials .pub-cache/credentials.json
""".split()  # noqa: SIM905
_IN_ITS_SETTINGS = """
    gh hub glab-cli gcloud git/credentials op 1Password rclone doctl fly heroku netlify sops containers/auth.json
    pypoetry/auth.toml pip github-copilot opencode Claude Code Cursor google-chrome Google/Chrome chromium Firefox
    BraveSoftware microsoft-edge vivaldi Arc Slack Signal discord fish composer/auth.json pdm/config.toml
""".split()  # noqa: SIM905
_DOCUMENTS = ("Desktop", "Documents", "Downloads")
_SYNCED = ("Library/CloudStorage", "Library/Mobile Documents")
_SHARED = (".config", ".cache", ".local/share", "Library", "Library/Caches", "Library/Application Support")
_NAMING_A_STORE = ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GH_CONFIG_DIR", "GNUPGHOME", "DOCKER_CONFIG", "KUBECONFIG")
_OF_THE_SYSTEM = ("/etc/shadow", "/etc/gshadow", "/etc/ssl/private", "/run/secrets", "/run/user", "/run/credentials")
_OF_A_TOOL = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|LANG|LANGUAGE|LC_\w+|TZ|TERM|CC|CXX|[A-Z]*FLAGS|SDKROOT|SSL_CERT_\w+|\w+_CA_\w+"
    r"|PYTEST_(?!CURRENT|XDIST_WORKER)\w+|NODE_(?!TEST)\w+"
    r"|(?:PYTHON|PYENV|VIRTUAL_ENV|CONDA|NVM|VOLTA|ASDF|MISE|GO|CGO|CARGO|RUST|JAVA|GEM|BUNDLE|RBENV|NIX)\w*"
    r"|\w*(?:LIBRARY|INCLUDE|PKG_CONFIG|PREFIX)_PATH|\w+_SETTINGS_MODULE|SAFEPARK_RUN"
)
_OF_A_PLACE = re.compile(r"\w+_(?:HOME|PATH|ROOT|DIR|ENV)")
_SECRET = re.compile(
    r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH(?!OR)|COOKIE|SESSION|DSN|WEBHOOK|_PAT$|^(?:ANTHROPIC|OPENAI|AWS)",
    re.IGNORECASE,
)


def private_paths(environment: Mapping[str, str]) -> list[str]:
    """Return those that exist."""
    home = home_of(environment)
    settings = [environment.get("XDG_CONFIG_HOME"), f"{home}/.config", f"{home}/Library/Application Support"]
    paths = [*_OF_THE_SYSTEM, *(os.path.join(home, name) for name in _IN_THE_HOME)]
    paths += [os.path.join(folder, name) for folder in settings if folder for name in _IN_ITS_SETTINGS]
    named = (*_NAMING_A_STORE, *(name for name in environment if "CREDENTIALS" in name))
    paths += filter(os.path.isabs, (environment.get(name, "") for name in named))
    return sorted({os.path.realpath(path) for path in paths if os.path.exists(path)})


def personal_paths(environment: Mapping[str, str], trees: Sequence[str]) -> list[str]:
    """Return the home folder, and where its links to documents or projects lead."""
    home = home_of(environment)
    if home.parent == home:
        return []
    links = {each: os.path.realpath(each) for each in home.glob("[!.]*") if each.is_symlink()}
    linked = {
        real
        for link, real in links.items()
        if link.name in _DOCUMENTS or any(is_inside(tree, [real]) for tree in trees)
    }
    return [str(home), *sorted(each for each in linked if not overlap(each, str(home)))]


def shared_folders(environment: Mapping[str, str]) -> list[Path]:
    """Return the folders in which each program has one of its own."""
    named = (environment.get(f"XDG_{kind}_HOME", "") for kind in ("CONFIG", "CACHE", "DATA"))
    return [*(home_of(environment) / name for name in _SHARED), *map(Path, filter(os.path.isabs, named))]


def never_opened_whole(environment: Mapping[str, str]) -> list[str]:
    """Only a person's setting opens one of these. `go/src` holds other projects."""
    own = (home_of(environment) / name for name in ("", *_DOCUMENTS, *_SYNCED, "go/src"))
    return list(map(os.path.realpath, (*own, *shared_folders(environment))))


def tools_named_in(environment: Mapping[str, str]) -> Iterator[str]:
    """A name does not tell `NOTES_DIR` from `FLUTTER_ROOT`, so such a variable must lead to an installation."""
    for name in (each for each in environment if not _SECRET.search(each)):
        paths = environment[name].split(os.pathsep)
        if name == "GOPATH":  # It may hold the project too.
            yield from (f"{path}/{each}" for path in paths for each in ("bin", "pkg"))
        elif _OF_A_TOOL.fullmatch(name):
            yield from paths
        elif _OF_A_PLACE.fullmatch(name):
            yield from (path for path in paths if any(os.path.isdir(f"{path}/{each}") for each in ("bin", "lib")))


def home_of(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("HOME") or os.path.expanduser("~")).resolve()


def environment_for(gate: Gate, environment: Mapping[str, str]) -> dict[str, str]:
    """A secret can have any name. So in a sandbox, a gate gets only the variables that tools usually need."""

    def is_given(name: str, value: str) -> bool:
        is_usual = _OF_A_TOOL.fullmatch(name) or _OF_A_PLACE.fullmatch(name)
        is_proxy = gate.network and name.lower().endswith("_proxy")
        return bool(is_usual or is_proxy or not gate.sandbox) and not _SECRET.search(name) and mask(value) == value

    return {name: value for name, value in environment.items() if name in gate.pass_env or is_given(name, value)}
