"""Text to ids and back, in this process: vocabularies, chat templates and estimates."""
