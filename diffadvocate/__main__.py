from diffadvocate.cli import main

main()
