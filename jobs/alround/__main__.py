from alround.cli import main

main()
