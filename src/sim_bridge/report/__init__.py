"""Report data and HTML report generation for runs, evaluations and replays."""
