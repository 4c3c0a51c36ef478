debugged.in_simulation :=
