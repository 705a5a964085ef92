"""These commands check, copy, restore and clear up what the home holds."""
