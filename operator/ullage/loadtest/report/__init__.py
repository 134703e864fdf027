"""A load test for people to read: the HTML report, and the words and tables of both outputs."""
