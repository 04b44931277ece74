"""The plan command, as a user calls it."""

from tests.launching import hpcnas


def test_a_named_gpu_gives_an_estimate_that_says_so(stripes, tmp_path):
    words = "plan", "--data", stripes, "--time", "2h", "--workers", 7, "--gpu"
    printed, _ = hpcnas(*words, "h100", cwd=tmp_path)
    assert "7 x H100" in printed and "This is an estimate" in printed and "Final round" in printed
    assert "choose from h200" in hpcnas(*words, "h1000", status=2, cwd=tmp_path)[1]
    assert not list(tmp_path.iterdir())


def test_without_one_this_machine_is_measured_and_nothing_is_left_behind(stripes, tmp_path):
    printed, _ = hpcnas("plan", "--data", stripes, "--time", "5m", "--workers", 1, cwd=tmp_path)
    assert "measured on this machine" in printed and "Candidates" in printed
    assert not list(tmp_path.iterdir())
