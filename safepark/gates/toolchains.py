"""This module knows where languages and their tools keep their files in a home folder."""

import os
from collections.abc import Mapping
from pathlib import Path

from safepark.gates.privacy import home_of, shared_folders

DOWNLOADS = ("ms-playwright", "puppeteer", "Cypress", "selenium", "node", "huggingface", "torch", "pypoetry")
# Each stands at the top with a dot before it, or in a folder that programs share, such as `.config`.
_NAMES = """
    pyenv python-version conda condarc mamba micromamba venv venvs virtualenv virtualenvs uv pipx poetry pdm hatch rye
    pixi ruff mypy mypy.ini pylintrc flake8 black matplotlib keras
    nvm nvmrc fnm volta nodenv node-version node-gyp node_modules npm-global bun deno yarn pnpm pnpm-store prisma
    cargo rustup go gvm goenv zig ccache conan2 vcpkg bazel bazelisk bazelrc linuxbrew
    m2 gradle ivy2 sbt coursier sdkman jdks jenv konan dotnet
    rbenv rvm rubies ruby-version gem composer luarocks plenv ghcup stack cabal opam mix julia pub-cache swiftpm swiftly
    asdf asdfrc tool-versions mise proto nix-profile guix-profile
    gitconfig gitignore gitignore_global gitattributes editorconfig fonts fontconfig
""".split()  # noqa: SIM905
_PLACES = """
    bin lib sdk go/bin go/pkg node_modules perl5 R Android Applications .config/git .nuget/packages .hex/packages
    .local/bin .local/lib .local/lib64 .local/libexec .local/include
    Library/Python Library/Java Library/Developer Library/Android Library/Frameworks Library/Fonts Library/R
""".split()  # noqa: SIM905


def toolchains_in_the_home(environment: Mapping[str, str]) -> list[Path]:
    """Return those that exist."""
    home, names = home_of(environment), (*_NAMES, *DOWNLOADS)
    paths = [*(home / place for place in _PLACES), *(home / f".{name}" for name in names)]
    paths += [each for folder in shared_folders(environment) for each in folder.glob("*") if each.name in names]
    return list(filter(os.path.exists, paths))
