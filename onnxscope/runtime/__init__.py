"""Running a program: dispatch, control flow, the interpreter and its drivers."""
