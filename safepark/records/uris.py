from safepark.text import within

RUNS_URI = "safepark://runs"
INBOX_URI = "safepark://inbox"


def run_uri(run_id: str, page: str = "") -> str:
    return f"{RUNS_URI}/{run_id}" + within("/", page)


def seal_uri(seal_id: str) -> str:
    return f"safepark://seals/{seal_id}"
