"""What the server looks at for itself: conditions, permits, callers and seals."""
