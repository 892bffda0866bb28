"""What cowfold is asked to do while it is struck, and what must hold afterwards.

With no `reference`, a scenario is the undisturbed one: it must succeed, and keeps what it saw.
"""
