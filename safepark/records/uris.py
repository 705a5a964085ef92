RUNS_URI = "safepark://runs"
INBOX_URI = "safepark://inbox"


def run_uri(run_id: str, page: str = "") -> str:
    return f"{RUNS_URI}/{run_id}" + (f"/{page}" if page else "")


def seal_uri(seal_id: str) -> str:
    return f"safepark://seals/{seal_id}"
