"""The fitted model, its saved form and its export."""
