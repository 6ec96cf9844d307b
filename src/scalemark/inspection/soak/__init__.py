"""`scalemark soak`: a long training load, judged on its arithmetic, its speed and its error counters."""
