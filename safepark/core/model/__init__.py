"""These records make up a run's state. They are part of the stored format."""
