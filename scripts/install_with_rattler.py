"""Installs a conda environment file without a conda program."""

import argparse
import asyncio
from pathlib import Path

import rattler
import yaml


async def install(environment_file: Path, prefix: Path) -> None:
    environment = yaml.safe_load(environment_file.read_text())
    records = await rattler.solve(
        environment["channels"],
        environment["dependencies"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment_file", type=Path)
    parser.add_argument("prefix", type=Path, help="folder to create or update")
    args = parser.parse_args()
    asyncio.run(install(args.environment_file, args.prefix))


if __name__ == "__main__":
    main()
