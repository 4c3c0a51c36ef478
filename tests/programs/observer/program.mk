observer.in_simulation :=
