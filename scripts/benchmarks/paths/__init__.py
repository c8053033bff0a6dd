"""Each command and public call, timed at a usual size and at ten times that."""
