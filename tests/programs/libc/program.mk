libc.in_simulation := ./app thorough
