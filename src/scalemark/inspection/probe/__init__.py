"""`scalemark probe`: microbenchmarks of the hardware, with no model."""
