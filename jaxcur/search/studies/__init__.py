"""The questions that a user asks of the searches, each answered from start to end."""
