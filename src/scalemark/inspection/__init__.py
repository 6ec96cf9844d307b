"""The commands that examine a machine. skeleton.py runs each of them, and each has a folder."""
