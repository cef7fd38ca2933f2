"""Runs suites: the modules here that define `run()`, which yields `Figure`s.

A suite may also define `prepare()`, which makes its data and installs its peers.
"""

import inspect
import os
import pkgutil
import platform
import time
from importlib import import_module
from importlib.metadata import version
from types import ModuleType

import click

import benchmarks
from benchmarks.harness import compile_bytecode


def find_suites() -> dict[str, ModuleType]:
    names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
    modules = {name: import_module(f"benchmarks.{name}") for name in names if name != "__main__"}
    return {name: module for name, module in modules.items() if hasattr(module, "run")}


def machine() -> str:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    libraries = (f"{name} {version(name)}" for name in ("sqlsched", "duckdb", "polars", "pyarrow"))
    return (
        f"{os.cpu_count()} {platform.machine()} cores, {memory:.0f} GiB, {platform.system()}; "
        f"Python {platform.python_version()}, {', '.join(libraries)}"
    )


def report(name: str, suite: ModuleType) -> None:
    began = time.perf_counter()
    print(f"\n## {name}\n\n{inspect.getdoc(suite)}\n")
    print("| Figure | Measured | Target | |\n|---|--:|---|---|")
    for figure in suite.run():
        print(figure.row(), flush=True)
    click.echo(f"{name} took {time.perf_counter() - began:.0f} s", err=True)


SUITES = find_suites()


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(SUITES)))
@click.option("--prepare", is_flag=True, help="Make the data and install the peers; time nothing.")
def main(names: tuple[str, ...], prepare: bool) -> None:
    """Run the named suites, or all, and print their figures as Markdown.

    Data and peers are kept in benchmarks/.work, or in $SQLSCHED_BENCH_DIR.
    """
    compile_bytecode()
    print(machine())
    for name in names or SUITES:
        if hasattr(suite := SUITES[name], "prepare"):
            suite.prepare()
        if not prepare:
            report(name, suite)


if __name__ == "__main__":
    main()
