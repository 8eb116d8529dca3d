from ganymede.cli import main

main(prog_name="ganymede")
