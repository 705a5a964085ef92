"""This is the entry of a proof's own process."""

import gc

gc.disable()  # Importing makes a great many objects, and all of them stay.
from safepark.proof.worker import main  # noqa: E402

gc.freeze()
gc.enable()
main()
