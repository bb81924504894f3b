from fastsim.cli import command

command()
