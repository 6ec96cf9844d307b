"""How many GPUs a job needs, for how long and at what cost. options.py makes the plan, and text.py words it."""
