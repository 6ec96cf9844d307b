# The framework's defaults.
name: stock
