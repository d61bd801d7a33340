from nodescope.cli.main import main

main()
