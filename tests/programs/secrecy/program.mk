secrecy.in_simulation := ./app simulation
