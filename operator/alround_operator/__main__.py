from alround_operator.main import main

main()
