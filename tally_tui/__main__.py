from tally_tui.cli import main

main()
