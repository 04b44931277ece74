"""The run's CSV files, as views of its history."""

from hpcnas.runs.history import History, Record

TRIALS = (
    *("trial", "status", "architecture", "fitness", "epochs", "params", "flops", "rank", "started_s"),
    *("finished_s", "compile_s", "train_s", "validate_s", "waited_s", "loss", "steps", "folds", "seed"),
    *("rung", "continues", "attempt", "device", "message"),
)
SUMMARY = (
    *("role", "architecture", "params", "flops", "val_accuracy", "test_accuracy", "fitness", "test_fitness"),
    *("status", "epochs", "seed", "trial", "search_trial", "rank", "compile_s", "train_s", "message"),
)
PARETO = ("trial", "architecture", "fitness", "params", "flops", "epochs")


def summary_rows(history: History) -> list[Record]:
    """A row for each full training, the winner first. A baseline that has won has a row in either role."""
    rows = []
    for number, final in sorted(history.finished("final").items()):
        test = history.finished("test").get(number, {})
        scores = {"test_accuracy": test.get("accuracy"), "test_fitness": test.get("fitness")}
        row = final | scores | {"val_accuracy": final["accuracy"]}
        won = number == history.winner and final["role"] != "trained"
        if won:
            rows.append(row | {"role": "winner"})
        if not won or final["role"] == "baseline":
            rows.append(row)
    return sorted(rows, key=lambda row: row["role"] != "winner")


def winner_of(history: History) -> Record | None:
    """The row of summary.csv whose weights are in `best/`."""
    return next((row for row in summary_rows(history) if row["trial"] == history.winner), None)


def pareto_rows(history: History) -> list[Record]:
    """The candidates that no other beats without having more parameters."""
    front: list[Record] = []
    for record in sorted(history.first_rung(), key=lambda each: (each["params"], -each["fitness"])):
        if not front or record["fitness"] > front[-1]["fitness"]:
            front.append(record)
    return front
