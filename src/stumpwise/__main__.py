from stumpwise.cli import main

main(prog_name="stumpwise")
