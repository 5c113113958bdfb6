"""Three objectives trained, swept and compared on a task that a CPU learns in minutes."""
