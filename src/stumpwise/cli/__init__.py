"""The `stumpwise` command, which parses options, calls the library and prints the result.

Each subcommand has a module of its name. Start with `fit.py`, which lists the steps from the options to the model.
The commands share `options` (their common options), `console` (errors, output files and progress), `model_rows`
(reading rows for a model), `metrics_text` (scores as text) and `explanations` (explanations, traces and reports).

The subcommands' modules, `options` and `console` import NumPy, polars and the engine only inside functions, so that
`--help` is instant. No command imports scikit-learn.
"""

import click

from stumpwise.cli import cascade, evaluate, explain, export, fit, predict, stability, trace
from stumpwise.cli.console import Program

_EXAMPLES = """\b
Examples:
  stumpwise fit train.csv --target species --model model.json
  stumpwise evaluate model.json test.csv
  stumpwise predict model.json new.csv --output predictions.csv

\b
Exit codes:
  0 done, 1 a problem with a file or a setting, 2 a wrong command line,
  130 interrupted, 141 the reader of the output went away, 143 terminated
"""


@click.group(cls=Program, epilog=_EXAMPLES, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="stumpwise", message="%(package)s %(version)s")
def main() -> None:
    """AdaBoost from a data file to a tested model that you can read."""


main.add_command(fit.fit)
main.add_command(predict.predict)
main.add_command(evaluate.evaluate)
main.add_command(explain.explain)
main.add_command(stability.stability)
main.add_command(trace.trace)
main.add_command(export.export)
main.add_command(cascade.cascade)
