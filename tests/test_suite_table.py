from benchmarks.suite.table import markdown


def test_the_table_gives_error_ratios_and_their_geometric_mean():
    accuracies = {"hpcnas": {"A": 0.98, "B": 0.5}, "peer": {"A": 0.92, "B": 0.5}}
    assert markdown(["A", "B"], accuracies).splitlines()[2:] == [
        "| A | 98.00% | 92.00% | 0.250 |",
        "| B | 50.00% | 50.00% | 1.000 |",
        "| Geometric mean |  |  | 0.500 |",
    ]


def test_a_task_without_a_result_leaves_no_geometric_mean():
    accuracies = {"hpcnas": {"A": 0.98}, "peer": {"A": 0.92, "B": 0.5}}
    assert markdown(["A", "B"], accuracies).splitlines()[-1] == "| B |  | 50.00% |  |"
