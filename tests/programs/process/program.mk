process.in_simulation := ./app simulation
