"""Renders a chat into the prompt that an engine would make of it."""
