"""A seal shows that bytes have passed a gate, and the verdict says whether the seals prove a run."""
