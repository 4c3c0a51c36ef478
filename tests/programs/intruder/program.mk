intruder.in_simulation :=
