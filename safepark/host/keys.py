"""This module holds the host's Ed25519 key and the keys that it trusts, and signs statements with it.

A signed statement is an in-toto v1 statement in a DSSE envelope:
https://github.com/in-toto/attestation/blob/main/spec/v1/statement.md
https://github.com/secure-systems-lab/dsse/blob/master/protocol.md
"""

import base64
import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safepark.canonical import canonical
from safepark.errors import Refusal, invalid
from safepark.home import sync_path, write_whole
from safepark.remedies import Remedy

UNTRUSTED = "is not trusted on this host"
PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
SEAL_PREDICATE = "urn:safepark:seal:v1"
BINDING_PREDICATE = "urn:safepark:commit-binding:v1"


if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey


class Untrusted(str):
    """This is the problem with a signature that may be sound, but whose key this host does not know."""


class Keys:
    """`cryptography` is imported on first use, which commands that only read never reach."""

    def __init__(self, home: Path) -> None:
        self._private_file = home / "keys" / "signing.pem"
        self._public_file = home / "keys" / "signing.pub"
        self._trusted = home / "keys" / "trusted"
        self._loaded: tuple[str, Ed25519PrivateKey] | None = None

    def sign(self, message: bytes) -> tuple[str, str]:
        """Return the key's id and the signature in base64."""
        key_id, key = self._private()
        return key_id, base64.b64encode(key.sign(message)).decode()

    def tag(self, text: str) -> str:
        """A tag tells texts apart. Without the private key, nobody can try a guess against it."""
        _, signature = self.sign(f"tag:{text}".encode())
        return hashlib.sha256(signature.encode()).hexdigest()[:6]

    def require_private(self) -> None:
        """Fail now, before slow work whose result could not be signed."""
        self._private()

    def public_pem(self) -> str:
        if not self._public_file.exists():
            self._private()
        return self._public_file.read_text()

    def trust(self, pem: bytes) -> str:
        key_id, pem = public_identity(_load_public(pem))
        write_whole(self._trusted / f"{key_id}.pem", pem)
        return key_id

    def trusts(self, key_id: str) -> bool:
        return bool(re.fullmatch("[0-9a-f]{16}", key_id)) and (self._trusted / f"{key_id}.pem").exists()

    def replace_lost(self) -> None:
        """Start a new key. The old public key stays trusted, so what it signed still verifies."""
        self._private_file.unlink(missing_ok=True)
        self._public_file.unlink(missing_ok=True)
        self._loaded = None
        self._private()

    def problem_with(self, key_id: str, signature: str, message: bytes, pem: bytes | None = None) -> str | None:
        from cryptography.exceptions import InvalidSignature

        if not signature:
            return "the signature is missing"
        if pem is None and not self.trusts(key_id):
            return Untrusted(f"the signing key {key_id[:16]!r} {UNTRUSTED} (see `safepark trust`)")
        key = _load_public(pem or (self._trusted / f"{key_id}.pem").read_bytes())
        try:
            key.verify(base64.b64decode(signature, altchars=b"-_"), message)
        except (InvalidSignature, ValueError):
            return "the signature does not match"
        return None

    def _private(self) -> tuple[str, "Ed25519PrivateKey"]:
        if self._loaded is None:
            from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
            from cryptography.hazmat.primitives.serialization import load_pem_private_key

            if not self._public_file.exists() and not self._private_file.exists():
                self._create()
            key = None
            with suppress(FileNotFoundError, ValueError, TypeError):
                key = load_pem_private_key(self._private_file.read_bytes(), None)
            if not isinstance(key, Ed25519PrivateKey):
                raise Refusal(
                    "key_missing",
                    f"The signing key {self._private_file} is missing or damaged, so nothing can be signed.",
                    Remedy("restore_the_key"),
                )
            key_id, pem = public_identity(key.public_key())
            if not (self._public_file.exists() and self.trusts(key_id)):
                self.trust(pem)
                write_whole(self._public_file, pem)
            self._loaded = key_id, key
        return self._loaded

    def _create(self) -> None:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
        from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

        candidate = self._private_file.with_suffix(f".{os.urandom(6).hex()}")
        pem = Ed25519PrivateKey.generate().private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        write_whole(candidate, pem)
        with suppress(FileExistsError):  # of several new servers, the first link wins and all use its key
            os.link(candidate, self._private_file)
        candidate.unlink()
        sync_path(candidate.parent)


def public_identity(key: "Ed25519PublicKey") -> tuple[str, bytes]:
    """Return a key's id and its PEM."""
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    key_id = hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]
    return key_id, key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def _load_public(pem: bytes) -> "Ed25519PublicKey":
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    with suppress(ValueError):
        key = load_pem_public_key(pem)
        if isinstance(key, Ed25519PublicKey):
            return key
    raise invalid("key", "it is not an Ed25519 public key in PEM form")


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
