"""`scalemark fabric`: tests the network by pairs of nodes, or judges nccl-tests logs."""
