"""What the hooks see an agent do, kept in small private files beside the log.

The hooks around every tool call load these modules, so those that they need import next to nothing.
"""
