"""`python -m dasksphere`."""

from dasksphere.cli import main

raise SystemExit(main())
