"""What a file is for, as far as its name tells."""

import re

_GENERATED = re.compile(
    r"(?:^|/)(?:node_modules|vendor|dist|__snapshots__|__generated__)/"
    r"|(?:[.-]lock(?:\.json|\.yaml|b|\.hcl)?|\.lockfile|go\.sum|npm-shrinkwrap\.json|Package\.resolved)$"
    r"|(?:\.min\.(?:js|css)|\.(?:js|css)\.map|\.snap|\.pb\.go|_pb2(?:_grpc)?\.pyi?|\.generated\.\w+)$"
)
_TEST = re.compile(
    r"(?:^|/)(?:tests?|specs?|__tests__|e2e)/|(?:^|/)(?:test_[^/]*|conftest\.py)$|(?:[._](?:test|spec)|[a-z]Tests?)\.\w+$"
)


def is_generated(path: str) -> bool:
    return bool(_GENERATED.search(path))


def is_test(path: str) -> bool:
    return bool(_TEST.search(path)) and not is_generated(path) and "__pycache__/" not in path
