"""Reading what other tools saved."""
