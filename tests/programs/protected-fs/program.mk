protected-fs.enclave_libraries := -lsgx_tprotected_fs
protected-fs.app_libraries := -lsgx_uprotected_fs
protected-fs.in_simulation := rm -rf work && mkdir work && cd work && ../app streams && ../app model 33 && \
	../app tampering 1 && ../app interruptions 1 && \
	../app sample $(addprefix $(CURDIR)/tests/programs/protected-fs/sample-v1.,pfs journal)
