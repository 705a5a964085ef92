"""Draws safepark/masking/tokens.json from CredSweeper's rules.

Run it as `python tests/support/token_patterns.py credsweeper-*.whl`.

It needs PyYAML. Only the rules that know a token by its own shape are taken: the others rely on a model or on filters.
"""

import json
import sys
import zipfile
from pathlib import Path

import yaml

LEFT_OUT = {
    # These are no secrets, or look like the ids and digests of ordinary work.
    "UUID",
    "AWS S3 Bucket",
    "Firebase Domain",
    "Facebook App Token",
    "Twilio Credentials",
    "MailGun API Key",
    "Jira / Confluence PAT token",
    "JSON Web Key",
    "Grafana Provisioned API Key",
    "BASE64 Private Key",
    "BASE64 encoded PEM Private Key",
    # forms.py has these.
    "JSON Web Token",
    "Azure Access Token",
    "Basic Authorization",
    "Bearer Authorization",
}


def adapted(pattern):
    """Each rule spells out what may come before a token, and the loader has one edge for all."""
    if pattern.startswith("(?:^|"):
        pattern = pattern[pattern.index("(?P<value>") :]
    return pattern.replace(",8000}", ",8000}+")  # so long a stretch is never tried again, shorter


wheel = zipfile.ZipFile(sys.argv[1])
version = Path(sys.argv[1]).name.split("-")[1]
rules = [
    {"name": rule["name"], "hints": rule["required_substrings"], "pattern": adapted(rule["values"][0])}
    for rule in yaml.safe_load(wheel.read("credsweeper/rules/config.yaml"))
    if rule["type"] == "pattern" and not rule.get("use_ml") and rule["confidence"] != "weak"
    if rule["name"] not in LEFT_OUT
]
credit = {
    "source": f"CredSweeper {version}, https://github.com/Samsung/CredSweeper",
    "licence": wheel.read(f"credsweeper-{version}.dist-info/licenses/LICENSE").decode(),
}
head, rows = json.dumps(credit, indent=1)[:-2], ",\n  ".join(map(json.dumps, rules))
(Path(__file__).parents[2] / "safepark/masking/tokens.json").write_text(f'{head},\n "rules": [\n  {rows}\n ]\n}}\n')
