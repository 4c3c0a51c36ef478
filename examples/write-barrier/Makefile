# make && motte vm -- ./app faults dirty-bits none
include ../hello/Makefile
