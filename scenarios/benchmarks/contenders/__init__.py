"""One module for each contender.

A module has `run(function, *args)`, which runs async code on the contender's own event loop, and one async
function for each job that it can do. A job takes a `Rig` and gives a call from a prompt to the answer.
"""
