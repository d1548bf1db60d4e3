"""The `jaxmpi` command. Importing this package neither imports JAX nor starts MPI."""

import argparse


def main() -> None:
    from jaxmpi.cli import bench, doctor, run  # here, as every program imports this package

    parser = argparse.ArgumentParser(prog="jaxmpi", description="MPI for JAX.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (run, doctor, bench):
        command.add_parser(commands)
    arguments = parser.parse_args()
    arguments.command(arguments)
