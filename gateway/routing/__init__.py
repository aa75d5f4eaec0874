"""Which target a request goes to next: models, balancing, health and retries."""
