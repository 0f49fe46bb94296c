from splatapp.cli import main

main()
