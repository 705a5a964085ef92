import json
import random
import re
import shlex
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import ROOT, ok, parking, until
from safepark.text import command_line, mask


def made_up(length, letters=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(letters, k=length))


KEY_LINE = "PRIVATE KEY-----"
MASKED = [
    (
        "curl -H 'Authorization: Bearer abcdef123456' https://h/x?token=abc&n=1",
        "curl -H 'Authorization: Bearer ***' https://h/x?token=***&n=1",
    ),
    ("AWS_SECRET_ACCESS_KEY=abc run --api-key xyz -u me:pw", "AWS_SECRET_ACCESS_KEY=*** run --api-key *** -u me:***"),
    ('{"password": "a b"} ghp_' + "a" * 30, '{"password": "***"} ***'),
    ("{'api_key': 'abc'}, token=\"a\", next", "{'api_key': '***'}, token=***, next"),
    ("user: me\npassword: hunter2\nport: 5", "user: me\npassword: ***\nport: 5"),
    (f"aws_secret_access_key = {made_up(40)}\npassword = hunter2x9", "aws_secret_access_key = ***\npassword = ***"),
    (
        "PASS=a DB_PASSWORD_PROD=b SECRET_KEY_BASE=c DB_PASS=ab&cd9 && x",
        "PASS=*** DB_PASSWORD_PROD=*** SECRET_KEY_BASE=*** DB_PASS=*** && x",
    ),
    ("mysql -u root -pS3cret postgres://u:p@ss9@db", "mysql -u root -p*** postgres://u:***@db"),
    ("curl -H 'Cookie: session=abc; x=1' AccountKey=abc", "curl -H 'Cookie: ***' AccountKey=***"),
    *(
        (command.format("S3cretPw"), command.format("***"))
        for command in (
            "sshpass -p {} ssh -p 22 h",
            "docker login -u a -p {} registry",
            "echo {} | docker login -u a --password-stdin",
            "echo {} | sudo -S ls",
            "redis-cli -h db -a {} ping",
            "aws configure set aws_secret_access_key {}",
            "psql -c \"ALTER USER a WITH PASSWORD '{}'\"",
            "gh secret set K --body {}",
            "npm config set //r/:_authToken {}",
        )
    ),
    ("postgres://u:12/a@b/c@db https://u:a/b@h/x", "postgres://u:***@db https://u:***@h/x"),
    ("\x1b[1mAPI_TOKEN\x1b[0m=\x1b[32mabc\x1b[0m ok", "\x1b[1mAPI_TOKEN\x1b[0m=\x1b[32m***\x1b[0m ok"),
    (r"PASSWORD=a\ b TOKEN=$'c d' cut: SECRET='ef", "PASSWORD=*** TOKEN=*** cut: SECRET=***"),
    *(
        (text.format("S3cretPw"), masked)
        for text, masked in {
            "curl -u me:'a {}' h": "curl -u me:*** h",
            "Command '['psql', '--password', '{}', '-v']' failed": "Command '['psql', '--password', ***, '-v']' failed",
            "Authorization: Bearer '{}'": "Authorization: Bearer '***'",
            "https://me@corp.example:a@b/{}@h": "https://me@corp.example:***@h",
            r'"out": "a\nPASS={}\nb"': r'"out": "a\nPASS=***\nb"',
            "API_TOKEN\x1b(B\x1b[m={}": "API_TOKEN\x1b(B\x1b[m=***",
            "mysql -p'a {}' db": "mysql -p*** db",
            "PASSWORD='ab'{} x": "PASSWORD=*** x",
        }.items()
    ),
    ("password: swordfish", "password: ***"),
    ('password = "a b c"', "password = ***"),
    ("DB_PASS=X MYSQL_PWD=y make", "DB_PASS=*** MYSQL_PWD=*** make"),
    (f"STRIPE_KEY={made_up(24)} https://h/?key={made_up(32)}", "STRIPE_KEY=*** https://h/?key=***"),
    (f"client_secret: {made_up(30)}", "client_secret: ***"),
    (f"a -----BEGIN RSA {KEY_LINE}\n{made_up(64)}\n-----END RSA {KEY_LINE} b", "a *** b"),
    (f"cut short: -----BEGIN OPENSSH {KEY_LINE}\n{made_up(64)}", "cut short: ***"),
    (f"{made_up(64)}\n-----END {KEY_LINE}\nexit 1", "***\nexit 1"),
    (f"got eyJ{made_up(30)}.eyJ{made_up(40)}.{made_up(43)}.", "got ***."),
    (f"use glpat-{made_up(20)} here", "use *** here"),
    (f"(npm_{made_up(36)}) hf_{made_up(34)}", "(***) ***"),
    (f"AIza{made_up(35)} AKIA{made_up(16, string.ascii_uppercase)}", "*** ***"),
    (f"sk_live_{made_up(24)} sk-proj-{made_up(48)} xoxb-{made_up(20)}", "*** *** ***"),
    (f"https://hooks.slack.com/services/T0000000A/B0000000B/{made_up(24)}", "https://hooks.slack.com/services***"),
]
LEFT_ALONE = [
    "the token: expired; see http://h:80/a@b, max_tokens=5",
    "verify_signature=False is the bug",
    "docker://localhost:5000/a@sha256:1 git+ssh://host:22/a/b@v1 git+ssh://git@host:a/b@v1",
    "http://localhost:$PORT/@vite/client http://localhost:{port}/users/@me",
    "echo $TOKEN | docker login --password-stdin && docker run -p 80:80 web; echo y | sudo tee -a f",
    "n_pass=41 max_token=4096 SECRET_NAME=db; add a --token flag to docker run -u 1000:1000",
    f"Fix signature: parse_args(argv). -----BEGIN {KEY_LINE} header is missing, so step 3 failed",
    "pushed sk-fix-login-redirect-on-safari and sk-1234-add-oauth-to-v2-api",
    "http://localhost:8000/status?key=my-project",
    'TOKEN=$GITHUB_TOKEN gh api --token "$TOKEN" postgres://me:${PASSWORD}@db',
    "password: required. Password: authentication failed. tests pass: 12, bypass=all, PWD=/srv",
    "cache_key=user-profile-v2 ssh_key=/home/ci/id_ed25519 token = next(tokens)",
    f"commit {made_up(40, '0123456789abcdef')} in 123e4567-e89b-12d3-a456-426614174000 at assets.s3.amazonaws.com",
]


@pytest.mark.parametrize(("text", "masked"), MASKED)
def test_a_credential_is_masked_and_masking_again_changes_nothing(text, masked):
    assert mask(text) == masked
    assert mask(masked) == masked


@pytest.mark.parametrize("text", LEFT_ALONE)
def test_what_only_resembles_a_credential_is_left_alone(text):
    assert mask(text) == text


QUOTINGS = {
    "shell": shlex.quote,
    "by hand": lambda text: "'" + text.replace("'", "'\\''") + "'",
    "double": lambda text: '"' + re.sub(r"""(["\\$`])""", r"\\\1", text) + '"',
}
WRAPPINGS = {**{name: lambda text, quote=quote: f"sh -c {quote(text)}" for name, quote in QUOTINGS.items()}}
WRAPPINGS["JSON"] = lambda text: json.dumps({"command": text})
PLACES = [
    "PGPASSWORD={} psql",
    "psql --password={}",
    "tool --api-key {} -v",
    "env API_TOKEN={} make",
    "sshpass -p {} ssh h",
]
PIECES = ["Zq7", "Xj9", "Wv5"]
SECRETS = st.tuples(*[st.sampled_from(["", " ", "'", '"', "/", "&", "$", "\\", "; ", "@", "=", "' "])] * 2).map(
    lambda between: f"{PIECES[0]}{between[0]}{PIECES[1]}{between[1]}{PIECES[2]}"
)


def assert_hidden(masked):
    assert not any(piece in masked for piece in PIECES)


@settings(max_examples=1000, derandomize=True, deadline=None)
@given(
    SECRETS,
    st.sampled_from(PLACES),
    st.sampled_from(list(QUOTINGS)),
    st.lists(st.sampled_from(list(WRAPPINGS)), max_size=2),
    st.lists(st.integers(0, 80), max_size=3),
)
def test_a_secret_is_masked_however_it_is_quoted_and_coloured(secret, place, quoting, wrappings, colours):
    line = place.format(QUOTINGS[quoting](secret))
    for wrapping in wrappings:
        line = WRAPPINGS[wrapping](line)
    for argv in (["sh", "-c", line], shlex.split(place.format(shlex.quote(secret)))):
        assert not any(piece in command_line(argv) for piece in PIECES)
    for at in sorted(colours, reverse=True):
        line = f"{line[:at]}\x1b[1;31m{line[at:]}"
    assert_hidden(mask(line))
    assert mask(mask(line)) == mask(line)


def test_a_command_keeps_all_but_its_secret():
    assert command_line(["sh", "-c", "PGPASSWORD='x y' psql -h db"]) == "sh -c 'PGPASSWORD=*** psql -h db'"
    assert (
        command_line(["psql", "--password", "it's", "--token=a b", "-h", "d b"])
        == "psql --password *** --token=*** -h 'd b'"
    )


@pytest.mark.slow
def test_a_quoted_secret_reaches_no_log_notification_or_seal(world):
    script = "PGPASSWORD='Zq7' true --password='Xj9'; printf '\\033[1mAPI_TOKEN\\033[0m=%s' W'v5'"
    world.configure(
        gates={"tests": {"command": ["sh", "-c", script]}}, notify={"command": ["sh", "-c", "cat > notice"]}
    )
    world.write({"a": "1"})
    world.cli("run", "--id", "failing", "--", "sh", "-c", f"{script}; exit 1", status=1)
    sealed = ok(world.started().call("seal_artifact", run_id="r", path="a", gate="tests"))
    notice = until(lambda: (world.home / "notice").exists() and (world.home / "notice").read_text())
    statement = json.dumps(world.read(sealed["seal_uri"])["statement"])
    assert "PGPASSWORD=***" in notice and "PGPASSWORD=***" in statement
    assert_hidden(notice + statement + world.cli("trace", "r", "--json").stdout + world.cli("show", "failing").stdout)


@pytest.mark.slow
def test_a_key_in_the_diff_is_masked_and_pointed_out_and_code_is_left_alone(world, page):
    code = 'connect(password=password, token=self.token, secret="test")\n'
    code += "token=eval(a1b2+evil())\n"
    fixture = f"-----BEGIN {KEY_LINE}\n" + f"{made_up(64)}\n" * 20 + f"-----END {KEY_LINE}\n" + "\n" * 9
    pem = f"-----BEGIN {KEY_LINE}\n{made_up(64)}\n-----END {KEY_LINE}\nafter\n"
    files = {".env": "DB_PASSWORD=Zq7\n", "pay.py": f'KEY = "sk_live_{made_up(24)}"\n', "id.pem": pem, "db.py": code}
    files |= {".netrc": "machine h login me\npassword Xj9\n", "test_key.py": f"# new\n{fixture}pass\n"}
    world.commit({"test_key.py": f"# old\n{fixture}assert check(KEY)\n"})
    agent = world.started()
    world.write(files), ok(agent.call("finish_run", run_id="r", outcome="succeeded", summary="done"))
    for form in ([], ["--markdown"]):
        assert (
            "a credential, which is masked only here, to: .env, .netrc, id.pem, pay.py."
            in world.cli("report", "r", *form).stdout
        )
    page.goto(f"{page.base}/runs/r")
    shown = page.locator("#files").text_content()
    assert not any(each in shown for each in ("Zq7", "Xj9", made_up(24), made_up(64)))
    assert all(each in shown for each in (*code.splitlines(), "-assert check(KEY)", "+pass"))
    assert "+after" in page.locator('[data-line="4"]').all_text_contents()


def test_every_borrowed_pattern_says_where_its_secret_is():
    rules = json.loads((ROOT / "safepark/masking/tokens.json").read_text())["rules"]
    assert len(rules) > 80
    assert all("value" in re.compile(rule["pattern"]).groupindex and rule["hints"] for rule in rules)


def test_steps_that_differ_only_in_what_is_masked_stay_apart(world):
    agent = world.started()
    database, cache = "destroy 3 --secret db-prod", "destroy 3 --secret cache-prod"
    ok(agent.call("record_progress", run_id="r", started=[database, cache]))
    assert len(world.run().progress.started) == 2
    ok(agent.call("record_progress", run_id="r", done=[database]))
    [unconfirmed] = world.run().progress.started
    assert unconfirmed.startswith("destroy 3 --secret *** #")
    assert b"-prod" not in world.stored_bytes()

    ok(agent.call("record_progress", run_id="r", done=[unconfirmed]))  # as the brief words it
    assert world.run().progress.started == []


def test_an_approval_does_not_pass_to_a_question_that_differs_only_in_what_is_masked(world):
    agent = world.started()
    first = ok(agent.call("request_approval", run_id="r", question="Run destroy --secret cache-prod?"))
    world.decide(first["request_id"])
    other = ok(agent.call("request_approval", run_id="r", question="Run destroy --secret db-prod?"))
    again = ok(agent.call("request_approval", run_id="r", question="Run destroy --secret cache-prod?"))
    assert (other["request_status"], again["request_status"]) == ("pending", "approved")


def test_a_job_to_keep_is_found_by_a_command_with_a_credential(world):
    agent = world.started()
    job = world.python("# serve --token abc123 --watch", {"SAFEPARK_RUN": "r"})
    ok(agent.call("park_run", **parking(keep_running=["serve --token abc123 --watch"])))
    assert job.poll() is None


def test_invisible_characters_are_spelled_out_for_a_person(world):
    hidden = "".join(chr(0xE0000 + ord(letter)) for letter in "approve")
    ok(world.agent().call("start_run", run_id="r", objective=f"tidy{hidden} up\u00ad"))
    for command in (["list"], ["show", "r"], ["trace", "r"]):
        printed = world.cli(*command).stdout
        assert "tidy\\U000e0061" in printed
        assert not set(printed) & {*hidden, "\u00ad"}
