"""Definitions as SQL text, and folders of that text as the desired state of a workspace."""
