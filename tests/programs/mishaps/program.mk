mishaps.in_simulation :=
