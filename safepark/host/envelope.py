"""An in-toto v1 statement in a DSSE envelope.

https://github.com/in-toto/attestation/blob/main/spec/v1/statement.md
https://github.com/secure-systems-lab/dsse/blob/master/protocol.md
"""

import base64
import json
from typing import Any

from safepark.canonical import canonical
from safepark.host.keys import Keys

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
SEAL_PREDICATE = "urn:safepark:seal:v1"
BINDING_PREDICATE = "urn:safepark:commit-binding:v1"


def sign_statement(
    keys: Keys, name: str, digest: dict[str, str], predicate_type: str, predicate: Any
) -> dict[str, Any]:
    subject = [{"name": name, "digest": digest}]
    statement = {"_type": STATEMENT_TYPE, "subject": subject, "predicateType": predicate_type, "predicate": predicate}
    payload = canonical(statement).encode()
    key_id, signature = keys.sign(_signed_bytes(payload))
    return {
        "payloadType": PAYLOAD_TYPE,
        "payload": base64.b64encode(payload).decode(),
        "signatures": [{"keyid": key_id, "sig": signature}],
    }


def statement_of(envelope: dict[str, Any]) -> dict[str, Any]:
    statement: dict[str, Any] = json.loads(_payload(envelope))
    return statement


def signature_problem(keys: Keys, envelope: Any, public_key: bytes | None = None) -> str | None:
    try:
        if envelope["payloadType"] != PAYLOAD_TYPE:
            return "the envelope does not hold an in-toto statement"
        message = _signed_bytes(_payload(envelope))
        problems = [
            keys.problem_with(each.get("keyid", ""), each["sig"], message, public_key)
            for each in envelope["signatures"]
        ]
    except (KeyError, TypeError, ValueError, AttributeError):
        return "the envelope is malformed"
    if None in problems:
        return None
    return next(iter(problems), "the envelope has no signature")


def _payload(envelope: dict[str, Any]) -> bytes:
    return base64.b64decode(envelope["payload"], altchars=b"-_")  # verifiers must accept both alphabets


def _signed_bytes(payload: bytes) -> bytes:
    return b"DSSEv1 %d %s %d %s" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)
