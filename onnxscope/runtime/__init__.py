"""Running a program: the engine, its backends, the interpreter, and runs."""
