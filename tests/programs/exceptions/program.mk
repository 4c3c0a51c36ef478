exceptions.in_simulation := ./app simulation && MOTTE_HOST_MEMORY=buffer ./app simulation
