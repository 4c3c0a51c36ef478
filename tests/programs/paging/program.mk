paging.in_simulation :=
