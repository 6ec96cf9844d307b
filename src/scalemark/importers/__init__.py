"""Other tools' results, as our own records."""
