"""Records on disk, which are the truth, and MLflow, which is brought up to date from them."""
