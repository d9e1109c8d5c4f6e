"""Where and how tasks run: the scheduler, block sizes, lazy arrays and progress."""
