# libsgx_pthread.a. The sources in sgx_thread/ belong to libsgx_tstdc.a.
PTHREAD_ARCHIVE := $(SDK)/lib64/libsgx_pthread.a

$(PTHREAD_ARCHIVE): $(call libc_objects,threads/pthread)
	@mkdir -p $(@D)
	@rm -f $@
	@ar rcsD $@ $^

libc: $(PTHREAD_ARCHIVE)
SDK_FILES += $(PTHREAD_ARCHIVE)
