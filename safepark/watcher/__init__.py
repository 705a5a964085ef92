"""The daemon that probes conditions and delivers wakes."""
