"""The steps of using Ullage that the demo and the tests share."""
