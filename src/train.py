from scalemark.cli import train

raise SystemExit(train())
