"""An import-linter contract: a package's private modules are its own."""

from importlinter import Contract, ContractCheck, output


class ThroughInit(Contract):
    """Only a package's own modules import its private ones. Those directly under the root serve everyone."""

    def check(self, graph, verbose):
        broken = []
        for module in sorted(graph.modules):
            package, _, name = module.rpartition(".")
            if name.startswith("_") and "." in package:
                own = {package, *(child for child in graph.find_children(package) if not graph.find_children(child))}
                broken += [f"{other} -> {module}" for other in graph.find_modules_that_directly_import(module) - own]
        return ContractCheck(kept=not broken, metadata={"broken": broken})

    def render_broken_contract(self, check):
        for line in check.metadata["broken"]:
            output.print_error(line)
