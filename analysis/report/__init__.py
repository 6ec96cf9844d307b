"""The comparative study. Each section is a function from a Study to a Section; command.py lists them."""
