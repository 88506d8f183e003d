from jstl.cli import main

main()
