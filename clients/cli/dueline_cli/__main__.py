from dueline_cli.main import main

raise SystemExit(main())
