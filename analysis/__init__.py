"""From runs to speedup, efficiency, tables and figures. Installs as scalemark.analysis."""
