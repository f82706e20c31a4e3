from sot.cli import main

main(prog_name="sot")
