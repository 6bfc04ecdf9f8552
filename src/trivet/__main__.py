from trivet.cli import main

main()
