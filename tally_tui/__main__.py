from tally_tui.commands import main

main()
