"""The config tree, which Hydra finds as pkg://scalemark.conf."""
