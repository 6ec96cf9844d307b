from scalemark.cli import main

raise SystemExit(main())
