"""Scorecards as lenders write them: additive models of two classes, with a few bins a column and whole points."""
