"""One file for each question that a user asks of the searches."""
