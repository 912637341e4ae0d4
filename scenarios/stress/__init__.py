"""Long jobs that turn the scenarios on Hosepipe itself. They are not shipped."""
