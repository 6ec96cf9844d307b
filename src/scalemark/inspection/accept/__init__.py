"""`scalemark accept`: every test within one budget of time, and one document."""
