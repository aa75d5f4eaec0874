"""From a conversation to the prompt text that an engine would make of it."""
