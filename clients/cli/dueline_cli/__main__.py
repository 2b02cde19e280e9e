from dueline_cli.main import main

main()
