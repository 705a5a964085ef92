"""Credentials that are known by where they stand: after a name, in a URL, in a header.

Hooks mask each command, so a pattern is compiled only once a text holds its hint.
"""

import re
from collections.abc import Callable, Iterator

_NAME = (
    r"(?:token|secret|passw(?:or)?d|passphrase|(?:api|access|private|secret)[_-]?key|credentials?|signature"
    r"|(?<=[_.-])(?:pass|pwd?)|\b(?-i:PASS)|accountkey)"
)
_IN_EVERY_NAME = ("token", "secret", "pass", "key", "credential", "signature", "pw")
_QUOTED = r"""\$?(?:"(?:[^"\\\n]|\\.){1,500}+"|'(?:'"'"'|'\\''|[^'\n]){1,500}+'|["'][^\s"']+)"""
_VALUE = rf"""(?P<value>{_QUOTED}\w*|(?:\\[ "'&]|[^\s"'&])+)"""
_IN_A_SHELL = rf"""(?P<value>{_QUOTED}\w*|(?:\\[ "']|[^\s"'&]|&(?![&\s]|$))+)"""
_SERVICE = r"\b(?:postgres|mysql|mariadb|mssql|sqlserver|oracle|mongodb|redis|amqp|smtp|ldap|s?ftp|socks)[\w+]{0,20}"
_COUNT = r"(?-i:(?<=[a-z]=))(?<!word=)\d{1,6}(?!\w)"  # as in `max_token=4096`
_NO_SECRET = r"""(?i)["']?(?:true|false|none|null|yes|no|on|off|[01]|\$\{?[a-z_]\w*\}?|\$\(.*)["',.;)]*"""
_PLAIN_WORDS = r"(?:[A-Z]?[a-z]+|[A-Z]+|\d+)(?:[-_./ ](?:[A-Z]?[a-z]+|[A-Z]+|[a-z]?\d+))*"
_PROSE = (
    r"(?i)[(<]?(?:an?|the|is|was|not|it|see|use|ask|from|in|must|needs?|permission|wrong|bad|ok|set|unset|empty|missing"
    r"|unknown|invalid|incorrect|authentication|flag|option|argument|parameter|and|or|to|str|string|[a-z]{4,}ed)[)>,.;:]*"
)


def _is_set(value: str) -> bool:
    """A switch or the name of a variable gives nothing away."""
    return not re.fullmatch(_NO_SECRET, value)


def _is_no_prose(value: str) -> bool:
    return _is_set(value) and not re.fullmatch(_PROSE, value)


def _looks_random(value: str) -> bool:
    word = value.strip("\"',.;:()")
    is_path = word.startswith(("/", "~/", "./", "http://", "https://"))
    return (
        len(word) >= 12 and _is_set(word) and not is_path and "(" not in word and not re.fullmatch(_PLAIN_WORDS, word)
    )


def _is_no_branch(value: str) -> bool:
    """A key has a long stretch with no hyphen, or else is no row of words."""
    return _looks_random(value) or bool(re.search(r"[^-_]{20}", value))


class _Form:
    def __init__(self, hint: str, pattern: str, is_secret: Callable[[str], bool] = bool) -> None:
        self.hint = hint  # far quicker to look for, and in every match
        self.pattern = pattern
        self.is_secret = is_secret
        self.needs_a_name = _NAME in pattern or "SECRET" in pattern


_SHORT_FLAGS = (
    (" login ", r"\b(?:docker|podman|buildah|skopeo|nerdctl|oras|registry|az|oc) login", "-p"),
    ("redis-cli", r"\bredis-cli", "-a"),
    ("gh secret", r"\bgh secret set", "(?:-b|--body)"),
)
_FORMS = [
    _Form("@", r"://[^\s/:@]{0,200}:(?P<value>[^\s/]{1,500})(?=@)", _is_set),
    # With a slash in it, it could also be a port and a path.
    _Form("@", r"""https?://[\w.%+@-]{1,200}:(?!\d*/|port/|[$%{<])(?P<value>[^\s"']{1,500})(?<!/)(?=@)""", _is_set),
    _Form("@", rf"""{_SERVICE}://[\w.%+@-]{{0,200}}:(?![$%{{<])(?P<value>[^\s"']{{1,500}})(?=@)""", _is_set),
    _Form("@", r"https?://(?P<value>[\w-]{20,500})(?=@)"),
    _Form("=", rf"{_NAME}(?:_key)?=(?!{_COUNT}){_VALUE}", _is_set),
    _Form("=", rf"(?<![\w?&])(?-i:[A-Z_]{{0,40}}(?:PASS|SECRET|TOKEN))(?:WORD)?={_IN_A_SHELL}", _is_set),
    _Form(
        "=",
        rf"(?-i:(?:PASSWORD|SECRET)_(?![A-Z_]*(?:FILE|PATH|NAME|DIR|ID|ARN|LENGTH)=)[A-Z_]{{1,30}})={_VALUE}",
        _is_set,
    ),
    _Form(" = ", rf"{_NAME} = (?P<value>[^\s(]+)(?!\S)", _looks_random),
    _Form("password = ", r"password = (?P<value>[^\s(.\[]*\d[^\s(]*)(?!\S)", _is_set),
    _Form("mysql", rf"\bmysql\w* [^\n]{{0,200}}?(?<= )-(?-i:p){_IN_A_SHELL}", _is_set),
    *(
        _Form(hint, rf"{command}(?: [^\n|;&]{{0,200}}?)? (?-i:{flag})[ =]*(?!-){_VALUE}", _is_set)
        for hint, command, flag in _SHORT_FLAGS
    ),
    _Form("sshpass", rf"\bsshpass +-(?-i:p) *{_VALUE}", _is_set),
    *(
        _Form(
            hint, rf"\b(?:echo|printf) +(?:-n +|['\"]?%s(?:\\n)?['\"]? +)?{_VALUE} *\|[^\n|]{{0,200}}?{reader}", _is_set
        )
        for hint, reader in (
            ("sudo", r"\bsudo (?:-\w+ )*-(?-i:S)\b"),
            ("-stdin", "-stdin"),
            ("--with-token", "--with-token"),
        )
    ),
    _Form(" set ", rf"\bconfig(?:ure)? set +[^\s=]{{0,200}}?{_NAME} +{_VALUE}", _is_set),
    *(
        _Form(hint, rf"\b(?:user|role) +\S+ [^\n;]{{0,80}}?\b{hint}'(?P<value>[^'\n]{{1,500}})'", _is_set)
        for hint in ("password ", "identified by ")
    ),
    _Form("cookie: ", r"""cookie: (?P<value>[\w.-]+=[^\n"']+)"""),
    _Form("=", rf"[?&](?:sig|auth)={_VALUE}", _is_set),
    _Form("key=", rf"[?&_-]key={_VALUE}", _looks_random),
    _Form(" = ", rf"""{_NAME} = (?=["']){_VALUE}""", _is_set),
    _Form("--", rf"--[\w-]{{0,30}}{_NAME} +(?!-){_VALUE}", _is_no_prose),
    _Form("--", rf"""--[\w-]{{0,30}}{_NAME}["'], *(?!["']-)(?P<value>{_QUOTED})""", _is_set),
    _Form(":", rf"""{_NAME}["']: *(["'])(?P<value>(?:\\.|(?!\1).)++)""", _is_set),
    _Form("pass", rf"(?:passw(?:or)?d|passphrase|_pass): +{_VALUE}", _is_no_prose),
    _Form(": ", rf"{_NAME}: +{_VALUE}", _looks_random),
    *(
        _Form(header, rf"""{header}: *["']?(?:bearer |basic |token )?["']?(?P<value>[^\s"']{{8,}})""", _is_set)
        for header in ("authorization", "x-api-key", "private-token")
    ),
    _Form("bearer ", r"\bbearer (?P<value>[\w.~+/=-]{16,})"),
    _Form("-u", rf"""(?:\s-u|--user) +['"]?[\w.@-]{{1,100}}:(?!\d+(?!\S)){_IN_A_SHELL}""", _is_set),
    *(
        _Form(hint, rf"\b(?P<value>(?-i:{hint})\w{{20,}})")
        for hint in ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_")
    ),
    _Form("sk-", r"\b(?P<value>(?-i:sk-)[\w-]{20,})", _is_no_branch),
    _Form("safepark_", r"\b(?P<value>safepark_(?:agent|operator|waiter|login|session|code|access|refresh)_[\w-]{40,})"),
    _Form("eyj", r"(?<![\w-])(?P<value>(?-i:eyJ)[\w-]{10,}+\.[\w-]++(?:\.[\w-]++)+)"),
    # To its end line or, where the text was cut, to the end of the text.
    _Form(
        "private key",
        r"(?s)(?P<value>-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
        r"(?=(?:\s|\\n)*(?:[\w+/]{16}|\w[\w-]+: )).*?(?:-----END [A-Z ]+-----|\Z))",
    ),
    _Form("private key", r"\A(?P<value>[\w+/=\s]+-----END [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----)"),
]


def secrets_in(text: str) -> Iterator[tuple[int, int]]:
    """Where each begins and ends."""
    lowered = text.lower()
    has_a_name = any(word in lowered for word in _IN_EVERY_NAME)
    for form in _FORMS:
        if form.hint in lowered and (has_a_name or not form.needs_a_name):
            for found in re.finditer(form.pattern, text, re.IGNORECASE):
                if form.is_secret(found["value"]):
                    yield found.span("value")
