"""Statements from SQL text. Pure."""
