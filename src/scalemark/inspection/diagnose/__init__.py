"""`scalemark diagnose`: finds the stage of training that is slow."""
