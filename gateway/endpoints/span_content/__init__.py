"""What each endpoint's spans show, in OpenInference's attributes."""
