"""The commands and their help. Nothing here imports torch, so help is instant."""

from typing import NamedTuple


class Command(NamedTuple):
    """A subcommand. It is run by the function of its name, which takes the arguments and may return an exit status."""

    module: str  # of `cli`, which holds that function
    arguments: str  # as the usage line shows them
    summary: str
    details: str = ""


_TRAIN = """
  ogive train model=bernstein data.path=houses.csv data.target=price out=runs/houses
  ogive train model=dense data.path=load.csv data.target=kwh data.time=stamp data.series=meter data.horizon=24
  ogive train -m model=embed_mlp,bernstein optim.lr=0.01,0.03 out=runs/sweep

With no data.path, a bundled example is used.

  model=    tables: bernstein, embed_mlp, vae, ft_transformer, linear, mlp; or your plugin
            series: dense, prior, lstm, gru, tcn, nhits, patchtst, tft
  head=     point, quantile, bernstein, anchored, normal, student_t, poisson, negbin, bernoulli, multinomial
  data.outcome=  auto, real, positive, count, binary, classes
  data.text=[title]   data.increasing=[size]   data.decreasing=[price]   data.ensemble=[m1,m2]
  optim=    adamw, adam, sgd
  trainer=  auto, cpu, gpu                        strategy=  single, members, ddp
  engine=   auto, fused, plain                    logger=    csv, tensorboard, mlflow, wandb, none
  out=DIR   resume=DIR   init=DIR   seed=N   model.members=N   experiment=NAME   search=optuna

  -m, --multirun        sweep over values that are separated by commas
  --config-dir DIR      more config groups, or a run to repeat (with --config-name config)
  --cfg job             print every key with its value, and stop
"""
_READING = """
  target=NAME           one target of a model that has several
  device=cpu            where the network runs
  na_values=, date_format=, decimal=, separator=, encoding=, sheet=, header_row=   as the data.* keys of train
"""
_PREDICT = """
  output=FILE           .csv, .tsv, .parquet or .xlsx
  quantiles=[0.05,0.5,0.95]
  above=[100] below=[0] add the chance of more than 100, and of less than 0
  total=true            for a forecast: the sum over the horizon
  by=[region]           the sum over the series that agree in those columns; by=[] sums all
  paths=100 seed=0      add that many joint draws, as path1, path2, ...
  plot=FILE             draw them too, as .svg or .html; series=[a,b] chooses which, and steps=60 how much history
  escape=false          do not guard text that a spreadsheet would run as a formula"""
_ORIGIN = """
  origin=TIME           forecast every series from this, the last known time
  events=FILE           later dates of the model's events"""
_BACKTEST = """
  start=TIME            for forecasts: the first origin. The model is trained on what was known then
  every=24              steps between origins, or a span such as 1d; by default, the horizon
  refit=true            train anew at each origin; refit=7, at every seventh
  compare=COLUMN        your present point forecast, to be scored beside the model's
  quantiles=[0.05,0.5,0.95]

  folds=5               in place of those, and for tables too: refit and score on folds, in time order if any

  run=DIR input=FILE    in place of train's keys: check a saved model on the rows since its training, with no refit.
                        It takes out=, events= and the keys above but refit and folds
"""
_UPDATE = """
  input=FILE            the history with its new rows; for a table, the new rows alone will do
  out=DIR               a new folder for the updated model
  events=FILE           later dates of the model's events"""
_EVALUATE = """
  by=region             a row of scores for each level or bin of a column, or of [several,columns]
  output=FILE           write the scores there too"""

COMMANDS = {
    "train": Command("train", "[KEY=VALUE ...]", "Train a model, score it and save it.", _TRAIN),
    "predict": Command(
        "use",
        "run=DIR|FILE.onnx input=FILE output=FILE",
        "Predict with a saved or exported model.",
        _PREDICT + _ORIGIN + _READING,
    ),
    "explain": Command(
        "use", "run=DIR input=FILE output=FILE", "Give each input's part in each predicted mean.", _ORIGIN + _READING
    ),
    "evaluate": Command("use", "run=DIR input=FILE", "Score a model on labelled data.", _EVALUATE + _READING),
    "effects": Command(
        "use",
        "run=DIR input=FILE column=NAME [output=FILE]",
        "Give the average prediction at each value of one input.",
        _READING,
    ),
    "backtest": Command(
        "backtest", "[train's keys] start=TIME | folds=N", "Score forecasts from past origins, or folds.", _BACKTEST
    ),
    "update": Command(
        "service", "run=DIR input=FILE out=DIR", "Carry a model on with the rows since its fit.", _UPDATE + _READING
    ),
    "export": Command(
        "use", "run=DIR output=FILE.onnx [quantiles=[0.05,0.5,0.95]]", "Write one file that predicts without torch."
    ),
    "compare": Command(
        "compare", "DIR ...", "Rank runs by validation CRPS, and average them over seeds and data sets."
    ),
    "speed": Command(
        "diagnose",
        "[train's keys] [batch_sizes=[N,...]] [seconds=0.5]",
        "Time training on each device and engine here, and say which to use.",
    ),
    "check": Command("diagnose", "model=NAME [KEY=VALUE ...]", "Check that a plugin conforms."),
    "plugins": Command("use", "", "List the models, heads and data plugins, and where each comes from."),
}


def overview() -> str:
    """Return the text of `ogive --help`."""
    lines = [f"  {name:<10}{command.summary}" for name, command in COMMANDS.items()]
    head = "usage: ogive COMMAND [KEY=VALUE ...]\n\nNeural networks that predict the whole distribution of a number.\n"
    return "\n".join([head, *lines, "", "`ogive COMMAND --help` says more."])
