from ogive._cli import main

raise SystemExit(main())
