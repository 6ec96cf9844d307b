"""`scalemark check`: accepts or rejects a machine, against its own fleet or a baseline."""
